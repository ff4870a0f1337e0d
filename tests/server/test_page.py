"""The chat page, in a real browser, with models that say what the test tells them to."""

import re
import sys

import pytest
import tiny_gguf
from browser import DESKTOP, PHONE, Page, start_browser
from program import TINY
from selenium.webdriver import Keys
from serving import ENDLESS, Server, eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it drives Debian's Chromium")

CODE = f'def f():  # <b>\n    return "{"wide " * 40}"'
MARKDOWN = f"""# Tëst ✓

Some **bold**, `code` and a [link](http://127.0.0.1/a).

1. one
   - inner
2. two

| Name | {" | ".join(["Column"] * 12)} |
|---|{"--:|" * 12}
| é | 1 |

```python
{CODE}
```
{"long" * 40}"""
REASONING = "Let me *see*."
# Each is shown exactly as it is. An address in one is relative, so a request for it would be in the server's log.
TRICKS = [
    "<script>document.title = 'ran'</script>",
    "<img src=/fetched onerror=\"document.title = 'ran'\"> <iframe src=/fetched></iframe>",
    "<style>body { display: none }</style> &lt;b&gt; &#x3c; <!-- hidden -->",
    "[a](javascript:document.title='ran') [b](JaVaScRiPt:1) [c](data:text/html,x) [d](/fetched) ![e](/fetched)",
    "<javascript:1> <meta http-equiv=refresh content=0;url=/fetched>",
]
SCRIPTS = {"markdown": f"<think>{REASONING}</think>{MARKDOWN}", "tricks": "\n\n".join(TRICKS), "short": "Yes."}


@pytest.fixture(scope="module")
def browser():
    with start_browser() as started:
        yield started


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, models = tmp_path_factory.mktemp("models"), {"random": TINY, "endless": ENDLESS}
    for name, text in SCRIPTS.items():
        data = text.encode()
        pieces = [data[i : i + 7] for i in range(0, len(data), 7)]
        models[name] = tiny_gguf.write(folder / f"{name}.gguf", *tiny_gguf.scripted(pieces))
    aliases = [word for name in models for word in ("--alias", name)]
    with Server(*models.values(), *aliases, "--device", "cpu", "--threads", 1) as started:
        yield started


@pytest.fixture
def page(browser, server, request):
    opened = Page(browser, server, getattr(request, "param", DESKTOP))
    yield opened
    assert opened.complaints() == []


def test_the_page_is_served_under_a_strict_policy(server):
    response = server.send("/")
    policy = dict(rule.split(maxsplit=1) for rule in response.headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == "'none'" and set(policy.values()) == {"'none'", "'self'", "'script'"}
    assert response.headers["Content-Type"] == "text/html; charset=utf-8"
    for path in ("/web/", "/web/absent.js", "/web/../page.c", "/index"):
        server.refusal(path, None, 404)
    assert server.send("/web/main.js", headers={"Host": "llm.example", "Origin": "http://llm.example"}).status == 200


def test_a_reply_is_shown_as_markdown_with_its_reasoning_folded(page):
    page.choose_model("markdown")
    page.ask("Hello")
    shown = {tag: page.texts(f".answer {tag}") for tag in ("h1", "strong", "p code", "ol ul li", "td", "pre")}
    assert list(shown.values()) == [["Tëst ✓"], ["bold"], ["code"], ["inner"], ["é", "1"], [CODE]]
    assert page.texts(".keyword") == ["def", "return"] and page.texts(".comment") == ["# <b>"]
    assert page.find(".answer a").get_attribute("rel") == "noopener noreferrer"
    assert not page.find(".reasoning em").is_displayed()
    page.find(".reasoning summary").click()
    assert page.find(".reasoning p").text == "Let me see."
    assert re.fullmatch(r"\d+ tokens · [\d.]+ tok/s · seed \d+ · markdown", page.facts())
    for button, want in ((".code button", CODE), (".copy", MARKDOWN)):
        page.find(button).click()
        page.find("#prompt").send_keys(Keys.CONTROL, "av")
        assert page.find("#prompt").get_property("value") == want


def test_text_stays_text(page, server):
    before = len(server.log)
    page.choose_model("tricks")
    page.ask(TRICKS[0])
    for _ in range(2):  # as it came, and from the history
        assert page.texts(".answer > p") == TRICKS and page.texts(".answer > p > *") == []
        assert page.texts(".user") == page.texts("#chats a") == [TRICKS[0]]
        assert page.browser.title == f"{TRICKS[0]} · Lockstep"
        page.reload()
    assert not any("fetched" in line for line in server.log[before:])
    fetched = page.run("return performance.getEntriesByType('resource').map((entry) => entry.name)")
    assert fetched and all(url.startswith(page.url) for url in fetched)


def test_the_browser_enforces_the_policy(page):
    assert page.run("try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; }") == "TypeError"
    assert all("Trusted" in complaint for complaint in page.complaints())


RENDER = """
const [texts, inPieces] = arguments;
return import("./web/markdown.js").then(({ showMarkdown }) => texts.map((text) => {
    const container = document.createElement("div");
    for (let end = inPieces ? 1 : text.length; end <= text.length; end++) showMarkdown(container, text.slice(0, end));
    return container.innerHTML.replace(/ (dir|tabindex|title|target|rel)="[^"]*"| class=""/g, "");
}));
"""
URL = "http://127.0.0.1/a_(b)"
RENDERED = {
    "a\r\nb\r\n\r\nc": "<p>a\nb</p><p>c</p>",
    "*a* __b__ ***c*** ~~d~~": "<p><em>a</em> <strong>b</strong> <em><strong>c</strong></em> <del>d</del></p>",
    "**a *b* c** **注意：**是": "<p><strong>a <em>b</em> c</strong> <strong>注意：</strong>是</p>",
    "snake_case_name, 2*3*4, a * b, ~5 to ~6, **open": "<p>snake_case_name, 2*3*4, a * b, ~5 to ~6, **open</p>",
    "\\*a\\* C:\\new `` a`*b* `` `open": "<p>*a* C:\\new <code>a`*b*</code> `open</p>",
    "\\(a_1 * b_2\\) $5 and $6": '<p><span class="math">\\(a_1 * b_2\\)</span> $5 and $6</p>',
    "$$\na\n+ b\n$$": '<p><span class="math">$$\na\n+ b\n$$</span></p>',
    f"See {URL}. ({URL})": f'<p>See <a href="{URL}">{URL}</a>. (<a href="{URL}">{URL}</a>)</p>',
    f'[*a* {URL}]({URL} "t") ![b]({URL})': f'<p><a href="{URL}"><em>a</em> {URL}</a> <a href="{URL}">b</a></p>',
    f"**{URL}**": f'<p><strong><a href="{URL}">{URL}</a></strong></p>',
    "#tag\n## b\n---\n* * *": "<p>#tag</p><h2>b</h2><hr><hr>",
    "> a\n> > b\n\nc": "<blockquote><p>a</p><blockquote><p>b</p></blockquote></blockquote><p>c</p>",
    "a:\n3. b\n  - c\n\n4. d\n- e": '<p>a:</p><ol start="3"><li><p>b</p><ul><li><p>c</p></li></ul></li>'
    "<li><p>d</p></li></ol><ul><li><p>e</p></li></ul>",
    "- a\n\t- b\n\t- c": "<ul><li><p>a</p><ul><li><p>b</p></li><li><p>c</p></li></ul></li></ul>",
    "a | b\n:-:|-\n`c\\|` | d | extra": '<div class="table"><table><thead><tr><th class="center">a</th><th>b</th></tr>'
    '</thead><tbody><tr><td class="center"><code>c|</code></td><td>d</td><td>extra</td></tr></tbody></table></div>',
    "a | b\nc | d": "<p>a | b\nc | d</p>",
}
FENCED = {
    "```\n*a*\n\n# b": "*a*\n\n# b",
    "````md\n```\na\n```\n````": "```\na\n```",
    "1. a\n   ```\n   if b:\n       c\n   ```": "if b:\n    c",
    "1. a\n```\nb\n```": "b",
}


def test_markdown_whole_and_as_it_streams(page):
    texts = [*RENDERED, *FENCED, MARKDOWN]
    whole = page.run(RENDER, texts, False)
    assert dict(zip(RENDERED, whole, strict=False)) == RENDERED
    assert [re.search("<code>(.*)</code>", html, re.DOTALL)[1] for html in whole[len(RENDERED) : -1]] == [
        *FENCED.values()
    ]
    assert page.run(RENDER, texts, True) == whole


def test_a_model_that_repeats_itself_does_not_hang_the_page(page):
    """Selenium gives up on a script after half a minute, which quadratic time would take."""
    units = ["> ", "- ", "*a ", "a* ", "[", "[a](", "\\(", "`a` ", " ", "http://", "|", "$$ "]
    assert all("END" in html for html in page.run(RENDER, [unit * 20000 + "END" for unit in units], False))


def kept_replies(page):
    messages = page.run("return JSON.parse(localStorage['lockstep.chat.' + location.hash.slice(1)]).messages")
    return [message["content"] for message in messages if message["role"] == "assistant"]


def seed_shown(page):
    return int(re.search(r"seed (\d+)", page.facts())[1])


def test_the_settings_and_the_seed_that_is_shown_give_the_apis_reply(page, server):
    def from_the_api(*turns):
        roles = ["system", "user", "assistant", "user"]
        messages = [{"role": role, "content": text} for role, text in zip(roles, ["Be brief.", *turns], strict=False)]
        return server.choices(messages=messages, seed=seed_shown(page), **sampling)[0]["message"]["content"]

    sampling = {"temperature": 1.5, "top_k": 50, "max_tokens": 12}
    page.change_settings(system="Be brief.", **sampling)
    page.ask("Hello")
    first_seed = seed_shown(page)
    page.find(".retry").click()
    page.reply()
    assert seed_shown(page) != first_seed and kept_replies(page) == [from_the_api("Hello")]
    page.change_settings(seed=2**63 - 1)
    page.reload()
    page.ask("More")
    first, second = kept_replies(page)
    assert seed_shown(page) == 2**63 - 1 and second == from_the_api("Hello", first, "More")


def test_a_reply_streams_goes_on_behind_another_chat_and_can_be_stopped(page, server):
    def grows():
        length = len(page.texts(".answer")[0])
        eventually(lambda: len(page.texts(".answer")[0]) > length)

    cancelled = server.metric("cancelled_replies_total")
    page.change_settings(temperature=0)
    page.choose_model("endless")
    page.send("Go on")
    grows()
    page.find("#new-chat").click()
    page.choose_model("short")
    assert page.ask("Another") == "Yes."
    page.find("#chats li:last-child a").click()
    page.wait_for("[aria-busy=true]")
    grows()
    page.find("#stop").click()
    partial = page.reply()
    eventually(lambda: server.metric("cancelled_replies_total") == cancelled + 1)
    page.reload()
    assert page.reply() == partial and page.facts().startswith("Stopped")
    page.find(".retry").click()
    assert page.reply() == "Yes." and page.texts(".user") == ["Go on"]


def test_chats_are_kept_until_they_are_deleted(page):
    page.choose_model("short")
    page.ask("First")
    page.find("#new-chat").click()
    page.ask("Second")
    page.run("localStorage['lockstep.chat.damaged'] = '{'")
    page.reload()
    assert page.texts("#chats a") == ["Second", "First"] and page.texts(".user") == ["Second"]
    assert page.find("#model").get_property("value") == "short"
    page.browser.back()
    page.browser.back()
    eventually(lambda: page.texts(".user") == ["First"])
    page.find("#chats li:last-child button").click()
    page.browser.switch_to.alert.accept()
    page.reload()
    assert page.texts("#chats a") == ["Second"] and page.texts(".user") == []


def test_full_storage_is_reported_and_the_chat_goes_on(page):
    page.run("for (let n = 1 << 22; n; n >>= 1) try { localStorage[n] = 'x'.repeat(n); } catch {}")
    page.choose_model("short")
    assert page.ask("Hello") == "Yes." and "could not be saved" in page.find("#notice").text


def test_by_keyboard_alone(page):
    def tab_to(name, *shift):
        for _ in range(20):
            page.press(*shift, Keys.TAB)
            if page.browser.switch_to.active_element.accessible_name == name:
                return
        raise AssertionError(f"Tab does not reach {name}")

    tab_to("Settings", Keys.SHIFT)
    page.press(Keys.ENTER)
    tab_to("Temperature")
    page.press("0", Keys.ENTER)
    tab_to("Model", Keys.SHIFT)
    page.press(Keys.DOWN)
    tab_to("Message")
    page.press("One", Keys.SHIFT, Keys.ENTER, Keys.NULL, "two", Keys.ENTER)
    page.wait_for(".answer > *")
    page.press(Keys.ESCAPE)
    page.reply()
    assert page.texts(".user") == ["One\ntwo"] and page.facts() == "Stopped · seed 0 · endless"
    tab_to("Retry", Keys.SHIFT)
    tab_to("New chat", Keys.SHIFT)
    page.press(Keys.ENTER)
    assert page.texts(".user") == [] and page.browser.switch_to.active_element.accessible_name == "Message"


@pytest.mark.parametrize("page", [PHONE], indirect=True)
def test_on_a_phone(page):
    page.choose_model("markdown")
    page.find("#prompt").send_keys("Hello", Keys.ENTER)
    page.ask("again")
    assert page.texts(".user") == ["Hello\nagain"]
    widths = page.run("return [document.documentElement, scroller].map((each) => each.scrollWidth)")
    send = page.find("#send").rect
    assert max(widths) == PHONE["width"] and send["y"] + send["height"] <= PHONE["height"]
    assert not page.find("#history").is_displayed()
    page.find("#show-history").click()
    page.find("#new-chat").click()
    assert page.texts(".user") == [] and not page.find("#history").is_displayed()


def test_light_and_dark_follow_the_system_unless_one_is_chosen(page):
    def is_dark():
        return int(re.search(r"\d+", page.find("body").value_of_css_property("background-color"))[0]) < 128

    assert not is_dark()
    page.prefer("dark")
    assert is_dark()
    page.change_settings(theme="Light")
    page.reload()
    assert not is_dark()


def test_a_key_is_asked_for_and_failures_are_shown(browser, tmp_path):
    model = tiny_gguf.write(tmp_path / "tiny.gguf", tiny_gguf.metadata(), tiny_gguf.tensors())
    with Server(model, "--api-key", "secret") as server:
        page = Page(browser, server)
        assert "needs an API key" in page.find("#key-notice").text
        page.press("secre", Keys.ENTER)
        page.send("Hello")
        page.wait_for("dialog[open]")
        assert "does not take" in page.find("#key-notice").text
        page.press(Keys.END, "t", Keys.ENTER)
        page.find(".retry").click()
        assert page.reply() == tiny_gguf.REPLY
        page.reload()
        assert page.ask("a" * tiny_gguf.CONTEXT) == "" and str(tiny_gguf.CONTEXT) in page.texts(".assistant .error")[-1]
    page.find(".assistant:last-child .retry").click()
    assert page.reply() == "" and "cannot be reached" in page.texts(".assistant .error")[-1]
