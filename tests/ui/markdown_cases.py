"""Markdown, and the elements that it must become. Attributes that do not tell cases apart are left out."""

CASES = {
    "# One\n### Two ##\n###### Six\n#tag": "<h3>One</h3><h4>Two</h4><h6>Six</h6><p>#tag</p>",
    "Title\n===\nMore\n---\n\n---\n* * *": "<h3>Title</h3><h3>More</h3><hr><hr>",
    "one\r\ntwo\r\n\r\nthree": "<p>one<br>two</p><p>three</p>",
    "*a* **b** ***c*** _d_ ~~e~~": (
        "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> <em>d</em> <del>e</del></p>"
    ),
    "*a**b**c* **Note:** x": "<p><em>a<strong>b</strong>c</em> <strong>Note:</strong> x</p>",
    "snake_case_name, 2*3*4, a * b, **open, ~5": "<p>snake_case_name, 2*3*4, a * b, **open, ~5</p>",
    r"\*not\* \(x\) &lt;b&gt;": r"<p>*not* \(x\) &lt;b&gt;</p>",
    "`*a*` `` a`b `` `open": "<p><code>*a*</code> <code>a`b</code> `open</p>",
    "- a\n- b\n  - c\n\n    d\n- [x] e\n\nend": (
        "<ul><li><p>a</p></li><li><p>b</p><ul><li><p>c</p><p>d</p></li></ul></li><li><p>☑ e</p></li></ul><p>end</p>"
    ),
    "Steps:\n3. a\n\n4. b\n  - c\n- d": (
        '<p>Steps:</p><ol start="3"><li><p>a</p></li><li><p>b</p><ul><li><p>c</p></li></ul></li></ol>'
        "<ul><li><p>d</p></li></ul>"
    ),
    "1. run\n   ```sh\n   ls\n\n     -l\n   ```\n2. see": (
        '<ol start="1"><li><p>run</p><figure><figcaption><span>sh</span></figcaption>'
        "<pre><code>ls\n\n  -l</code></pre></figure></li><li><p>see</p></li></ol>"
    ),
    "> a\n> > b\n\nc": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote><p>c</p>",
    "````md\n```\n# a\n```\n````\n~~~\nopen": (
        "<figure><figcaption><span>md</span></figcaption><pre><code>```\n# a\n```</code></pre></figure>"
        "<figure><figcaption><span>text</span></figcaption><pre><code>open</code></pre></figure>"
    ),
    "See:\n| a | b |\n|:-:|--:|\n| `x\\|y` | 1<br>2 | extra |\nend": (
        '<p>See:</p><div class="table"><table><thead><tr><th class="center">a</th><th class="end">b</th></tr></thead>'
        '<tbody><tr><td class="center"><code>x|y</code></td><td class="end">1<br>2</td><td class="start">extra</td>'
        "</tr></tbody></table></div><p>end</p>"
    ),
    "a\n\nb\n| c |\n|-|x\nd": "<p>a</p><p>b<br>| c |<br>|-|x<br>d</p>",
    '[**a**](https://a.test/x_(y) "t") <mailto:b@a.test> (https://a.test/z). [0]': (
        '<p><a href="https://a.test/x_(y)"><strong>a</strong></a> <a href="mailto:b@a.test">mailto:b@a.test</a>'
        ' (<a href="https://a.test/z">https://a.test/z</a>). [0]</p>'
    ),
    "[https://a.test](https://b.test) ![cat](https://a.test/c.png)": (
        '<p><a href="https://b.test/">https://a.test</a> <a href="https://a.test/c.png">Image: cat</a></p>'
    ),
    "[a](javascript:x()) [b](JaVaScRiPt:x) [c](data:text/html,x) [d](/api/tags) ![e](//a.test/e)": (
        "<p>[a](javascript:x()) [b](JaVaScRiPt:x) [c](data:text/html,x) [d](/api/tags) ![e](//a.test/e)</p>"
    ),
    "<b onclick=x>a</b>": "<p>&lt;b onclick=x&gt;a&lt;/b&gt;</p>",
}

REPETITIONS = (
    ("> ", ""),
    ("- ", ""),
    ("*a ", "a* "),
    ("*a **b*** ", ""),
    ("[", "](https://a.test)"),
    ("[a](", ""),
    ("` `` ", ""),
    ("|", "\n|-"),
    ("a\n\n", ""),
    (" ", "-"),
)
"""What a model that is stuck might write: the first part many times, then a word, then the second many times."""
