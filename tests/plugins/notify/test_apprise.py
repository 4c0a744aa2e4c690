"""Mail and chat, through Apprise."""

import json
import socket

import pytest
from apprise import Apprise

from stampsync_notify.apprise_process import deliver


@pytest.fixture
def notify(site):
    def configure(*urls, settings=""):
        site.feed(f'[[notify]]\ntype = "apprise"\nurls = {json.dumps(urls)}\n{settings}')

    return configure


def test_names_stay_text_in_mail(site, mail, notify):
    notify(mail.url)
    site.land("<img src=x>\r\nBcc: x@example.com.csv", "")
    assert site.once().code == 0
    (message,) = mail.messages
    assert (message["Subject"], message["To"], message["Bcc"]) == (
        "stampsync sales: 1 rejected",
        "ops@example.com",
        None,
    )
    assert [part.get_content_type() for part in message.walk()] == ["text/plain"]
    assert r"<img src=x>\r\nBcc: x@example.com.csv: it is empty" in message.get_content()


def test_names_stay_text_in_html_mail(site, mail, notify):
    notify(f"{mail.url}&format=html")
    site.land("<img src=x>.csv", "")
    site.once()
    html = mail.messages[0].get_body(["html"]).get_content()
    assert "&lt;img" in html
    assert "<img" not in html


def test_a_name_neither_calls_a_channel_nor_makes_a_link(site, web, notify):
    notify(f"mmost://127.0.0.1:{web.port}/token")
    site.land("@channel [here](x).csv", "")
    site.once()
    text = web.bodies[0]["text"]
    assert "@channel" not in text
    assert "](" not in text
    assert "@channel [here](x).csv" in text.replace("\u200b", "")


def test_a_receiver_that_is_down_gets_its_notice_later_and_the_other_only_once(site, web, mail, notify):
    notify(mail.url, f"json://127.0.0.1:{web.port}/")
    mail.stop()
    site.land("empty.csv", "")
    result = site.once()
    assert (result.code, len(web.bodies)) == (1, 1)
    assert "mailto:// failed: " in result.events("failed")[0]["reason"]
    mail.start()
    assert site.once().code == 0
    assert (len(mail.messages), len(web.bodies)) == (1, 1)


def test_a_mail_server_that_hangs(site, notify):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}?smtp=127.0.0.1&from=a@example.com&cto=3600&rto=3600"
        notify(f"mailto://{address}", settings='timeout = "2s"')
        site.land("a.csv")
        site.land("empty.csv", "")
        result = site.once()
    assert result.counts == {"delivered": 1, "rejected": 1, "failed": 1}
    assert result.events("failed")[0]["reason"] == "mailto:// did not answer within 2 s"


def test_a_redirect_is_not_followed_and_no_secret_is_shown(site, web, notify):
    notify(f"json://me:s3cr3t-word@127.0.0.1:{web.port}/s3cr3t-path")
    web.status = 307
    site.land("empty.csv", "")
    result = site.once()
    assert (result.code, [path for path, _ in web.requests]) == (1, ["/s3cr3t-path"])
    assert "s3cr3t" not in result.out + result.err


@pytest.mark.parametrize(("url", "code", "why"), [("s3cr3t", 2, "an Apprise URL"), ("slak://s3cr3t", 1, "slak://")])
def test_check_finds_a_wrong_url(site, notify, url, code, why):
    notify(url)
    result = site.run("check")
    assert (result.code, why in result.out + result.err, "s3cr3t" in result.out + result.err) == (code, True, False)


def test_a_run_with_nothing_to_say_does_not_load_apprise(site, mail, notify):
    notify(mail.url)
    site.env["PYTHONPROFILEIMPORTTIME"] = "1"
    imports = site.once().err
    assert "stampsync_notify.services" in imports
    assert " apprise" not in imports


def test_text_is_cut_to_what_the_service_takes(monkeypatch):
    sent = []
    monkeypatch.setattr(Apprise, "notify", lambda _, text, title, *rest: sent.append(title + text) or True)
    notice = {"title": "stampsync sales: 40 missing", "text": "a long line\n" * 400, "kind": "failure"}
    monkeypatch.setattr("signal.alarm", lambda seconds: None)
    assert deliver(f"discord://{'1' * 24}/{'t' * 64}", 1, notice) is None
    assert (1900 < len(sent[0]) <= 2000, sent[0].endswith("`stampsync status`")) == (True, True)
