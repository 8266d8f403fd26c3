"""Scripts that run inside a box. twoarm itself never imports them."""
