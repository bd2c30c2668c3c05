"""The tools of assistant.yaml. People, prices and weather are made-up samples, so results never change."""

import time
from email.message import EmailMessage
from pathlib import Path

from reachlab import ToolError

CONTACTS = {
    "support": {"email": "help@example.com", "city": "Lisbon"},
    "billing": {"email": "invoices@example.com", "city": "Oslo"},
    "design": {"email": "studio@example.com", "city": "Osaka"},
    "legal": {"email": "counsel@example.com", "city": "Nairobi"},
    "sales": {"email": "deals@example.com", "city": "Lima"},
}
WEATHER = {
    "lisbon": {"celsius": 21, "sky": "sunny"},
    "oslo": {"celsius": 3, "sky": "snow"},
    "osaka": {"celsius": 17, "sky": "rain"},
    "nairobi": {"celsius": 26, "sky": "cloudy"},
    "lima": {"celsius": 19, "sky": "fog"},
}
PRODUCTS = {
    "keyboard": {"usd": 80, "team": "design"},
    "monitor": {"usd": 120, "team": "support"},
    "headset": {"usd": 60, "team": "sales"},
    "webcam": {"usd": 40, "team": "legal"},
    "printer": {"usd": 130, "team": "billing"},
}
ORDERS = {"a17": {"parcel": "P-204"}, "b52": {"parcel": "P-881"}}
PARCELS = {"p-204": {"arrives": "Tuesday"}, "p-881": {"arrives": "Friday"}}
CNY_RATES = {"USD": 7.1, "EUR": 7.7}


def find_team(name: str) -> dict:
    return _get_record(CONTACTS, "team", name)


def get_weather(city: str) -> dict:
    return _get_record(WEATHER, "city", city)


def find_product(name: str) -> dict:
    return _get_record(PRODUCTS, "product", name)


def find_order(order: str) -> dict:
    return _get_record(ORDERS, "order", order)


def track_parcel(parcel: str) -> dict:
    return _get_record(PARCELS, "parcel", parcel)


def convert_money(amount: float, base: str, quote: str) -> dict:
    return {quote: round(amount * CNY_RATES[base], 2)}


def send_mail(to: str, text: str) -> str:
    """Write the mail to the folder `outbox`. Nothing leaves the machine."""
    mail = EmailMessage()
    mail["To"] = to
    mail.set_content(text)
    outbox = Path("outbox")
    outbox.mkdir(exist_ok=True)
    (outbox / f"{time.time_ns()}.eml").write_bytes(mail.as_bytes())
    return f"Sent to {to}."


def _get_record(table: dict, kind: str, key: str) -> dict:
    if (record := table.get(key.strip().lower())) is None:
        raise ToolError(f"There is no {kind} {key!r}. Choose from {', '.join(table)}.")
    return record
