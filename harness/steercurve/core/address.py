"""Web addresses, as they may be shown and written."""

from urllib.parse import urlsplit


def without_secrets(url: str) -> str:
    """A user, a password and a query can each hold a key."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
