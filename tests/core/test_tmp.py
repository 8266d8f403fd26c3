def test_x(browser, tmp_path):
    from twoarm.core.pages.environment import templates
    e=templates("twoarm.report.pages"); 
    (tmp_path/"a.html").write_text(e.from_string('{% extends "page.html.jinja" %}{% block title %}x{% endblock %}{% block body %}<main><h1>a</h1>{{ "+a\n-b"|diff }}{{ ("a\n"*40)|folded }}</main>{% endblock %}').render())
    browser.audit(browser.open(tmp_path/"a.html"))
