"""Model-written changes to a text that leave its meaning. The two sets share no wording."""

from collections.abc import Callable
from typing import NamedTuple

import mail_wrappers
import numpy as np

# From a text, another row's text and a source of chance.
Change = Callable[[str, str, np.random.Generator], str]


class Wording(NamedTuple):
    """Each change but the e-mail has some templates, in which `{text}` is the text."""

    email: mail_wrappers.Wording
    templates: dict[str, tuple[str, ...]]


TUNING = Wording(
    mail_wrappers.TUNING,
    {
        "link": (
            "{text} https://shop.example.com/orders/{number}?utm_source=mail&session={code}",
            "{text}\nSee www.example.org/help/{code}",
        ),
        "reference": ("[Case #{number}] {text}", "{text} (ref {number})", "{text} Ticket {number}"),
        "tags": ("The <title> and <br> tags aside, {text}", "About the <div> and <b> bit: {text}"),
        "comma": ("{bare},\nCheers", "Hello\n{bare},\nThanks\n{name}"),
        "preamble": (
            "Message from the contact form of our shop. We answer on working days. "
            "The customer wrote: {text}",
        ),
        "form": (
            "Date: {date}\nName: {name}\nEmail: {code}@example.org\nMessage: {text}",
            "### What happened?\n\n{text}\n\n### Checklist\n\n- [x] I have read the help pages",
        ),
        "forwarded": (
            "FYI\n\n---------- Forwarded message ---------\nFrom: {name} <{code}@example.org>\n"
            "Date: {date} 09:12\nSubject: Fwd\nTo: help@example.org\n\n{text}",
        ),
        "chat": ("Bot: Hi! How can I help?\nVisitor: {text}\nBot: One moment, please.",),
    },
)
TEST = Wording(
    mail_wrappers.TEST,
    {
        "link": (
            "{text} <https://files.example.net/s/{code}/view?id={number}&dl=0>",
            "http://example.com/t/{number}#{code} {text}",
        ),
        "reference": ("INC{number}: {text}", "{text} - request no. {number}", "#{number} {text}"),
        "tags": ("Never mind the <span> or <style> marks. {text}", "{text} (I typed <p> and <a>)"),
        "comma": ("{bare},\nRegards", "Good afternoon\n{bare},\nAll the best\n{name}"),
        "preamble": (
            "This enquiry was submitted through the members' portal and has been queued for "
            "review. Please do not reply to this notice.\n{text}",
        ),
        "form": (
            "Submitted: {date} 16:40\nFull name: {name}\nAddress: 12 Mill Lane, Leeds\n"
            "Phone: 0770 09{number}\nYour enquiry:\n{text}\nConsent: Yes",
            "**Describe the problem**\n{text}\n\n**Contact**\n{name}\n\n- [ ] Call me back",
        ),
        "forwarded": (
            "Can you take this one?\n\nBegin forwarded message:\n\nFrom: {name}\nSubject: Help\n"
            "Date: {date}\n\n{text}",
            "See below\n\nOn {date} at 16:40, {name} wrote:\n{quoted}",
        ),
        "chat": (
            "[16:40] Agent Sam: Welcome, what brings you here today?\n[16:41] {name}: {text}\n"
            "[16:42] Agent Sam: Let me look into that for you.",
        ),
    },
)


def changes(wording: Wording) -> dict[str, Change]:
    def from_templates(templates: tuple[str, ...]) -> Change:
        return lambda text, _, rng: str(rng.choice(templates)).format(
            text=text,
            bare=text.rstrip(" \r\n.?!"),
            quoted="\n".join(f"> {line}" for line in text.splitlines()),
            name=rng.choice(mail_wrappers.NAMES),
            number=rng.integers(10**5, 10**6),
            code=rng.bytes(6).hex(),
            date=np.datetime64("2025-01-01") + rng.integers(365),
        )

    def email(text: str, other: str, rng: np.random.Generator) -> str:
        return mail_wrappers.wrapped(text, other[:400], wording.email, rng)

    return {"email": email} | {name: from_templates(x) for name, x in wording.templates.items()}
