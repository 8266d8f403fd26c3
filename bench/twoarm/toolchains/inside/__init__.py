"""Scripts that run inside a box, on Python 3.8 or later. twoarm itself never imports them."""
