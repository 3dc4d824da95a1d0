"""Model-written e-mails to put a ticket in. The tuning set and the test set share no wording."""

import html
import textwrap
from typing import NamedTuple

import numpy as np

NAMES = "Maya Okafor", "Tom Lindqvist", "Priya Nair", "Luis Ortega", "Hannah Weiss", "Ken Sato"


class Wording(NamedTuple):
    greetings: tuple[str, ...]
    openers: tuple[str, ...]
    closings: tuple[str, ...]
    signatures: tuple[str, ...]
    disclaimers: tuple[str, ...]
    introductions: tuple[str, ...]


TUNING = Wording(
    greetings=("Hi,", "Dear support team,", "Hello there", ""),
    openers=("", "", "I hope you are well.", "Sorry to bother you again."),
    closings=("Thanks,", "Many thanks in advance for your help.\n\nBest regards,", "Cheers"),
    signatures=(
        "{name}",
        "{name}\nAccount Manager | Northgate Logistics\nPhone: +44 20 7946 0123",
        "-- \n{name}\nwww.example.org",
        "{name}\n\nSent from my phone",
    ),
    disclaimers=(
        "",
        "This message is confidential. If you received it in error, delete it and tell the sender.",
        "Please consider the environment before printing this email.",
    ),
    introductions=(
        "On Mon, 4 Mar 2024 at 09:12, Support <help@example.org> wrote:\n>",
        "-----Original Message-----\nFrom: help@example.org\nSent: 4 March 2024 09:12\n"
        "Subject: Your request\n",
    ),
)
TEST = Wording(
    greetings=("Good morning,", "To whom it may concern:", "Hey folks!", "Dear Sir or Madam,", ""),
    openers=("", "", "Thank you for getting back to me.", "I have been a customer for years."),
    closings=("Kind regards,", "I look forward to your reply.\n\nYours sincerely,", "Ta,", ""),
    signatures=(
        "{name}\nHead of Finance, Birchwood Dental Ltd\n12 Mill Lane, Leeds\nM: 07700 900123",
        "{name} (she/her)\nTravel Consultant\nFollow us for weekly offers!",
        "{name}\n\nGet Outlook for Android",
        "____________\n{name}, PhD\nDepartment of Economics",
    ),
    disclaimers=(
        "",
        "The contents of this e-mail and any attachments are intended solely for the addressee "
        "and may be legally privileged. We accept no liability for viruses.",
        "Registered in England and Wales, company no. 01234567. Calls may be recorded.",
        "Diese Nachricht ist vertraulich und nur für den Empfänger bestimmt.",
    ),
    introductions=(
        "Am 12.06.2025 um 16:40 schrieb Kundenservice:\n>",
        "________________________________\nFrom: Customer Care <care@example.com>\n"
        "Date: Thursday, June 12, 2025 4:40 PM\nTo: {name}\nSubject: RE: Ticket 48213\n",
        "On 6/12/25 4:40 PM, Customer Care wrote:\n",
        ">",
    ),
)


def wrapped(text: str, earlier: str, wording: Wording, rng: np.random.Generator) -> str:
    """Two in three e-mails quote the `earlier` ticket. One in four is HTML, and one is wrapped."""
    name = str(rng.choice(NAMES))
    greeting, opener, closing, signature, disclaimer, introduction = (
        str(rng.choice(options)).format(name=name) for options in wording
    )
    form = rng.choice(["html", "wrapped", "tight", "plain"])
    parts = [greeting, opener, text.strip(), f"{closing}\n{signature}".strip(), disclaimer]
    if form == "wrapped":
        parts = ["\n".join(textwrap.fill(line, 72) for line in part.split("\n")) for part in parts]
    if rng.random() < 2 / 3:
        gap = " " if introduction.endswith(">") else "\n"
        parts.append(f"{introduction}{gap}{' '.join(earlier.split())}")
    parts = [part for part in parts if part]
    if form == "html":
        paragraphs = (html.escape(part).replace("\n", "<br>") for part in parts)
        return "".join(f'<div style="font-family:Arial">{part}</div>' for part in paragraphs)
    return ("\n" if form == "tight" else "\n\n").join(parts)
