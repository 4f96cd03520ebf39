"""What a person does on the page."""

from playwright.sync_api import expect

ECHO = "def handle(data, context):\n    return data and [each['body'] for each in data]\n"


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def load(page, name, url, settings=""):
    button(page, "Load model").click()
    dialog = page.get_by_role("dialog")
    for label, text in {"Name": name, "Path on the server": str(url), "Settings": settings}.items():
        dialog.get_by_label(label).fill(text)
    button(dialog, "Load").click()


def confirm(page, verb):
    button(page, verb).click()
    button(page.get_by_role("dialog"), verb).click()


def send(page, body=None, outcome="200 OK"):
    if body:
        page.get_by_label("Request body").fill(body)
    button(page, "Send").click()
    expect(page.locator("#outcome")).to_contain_text(outcome)
    return page.locator("#reply")


def figure(page, title, among="#figures"):
    return page.locator(f"{among} div", has=page.get_by_text(title, exact=True)).locator("dd span")


def take_reading(page):
    """Returns once the page has read the metrics again."""
    with page.expect_response("**/metrics"):
        page.clock.fast_forward(2000)
