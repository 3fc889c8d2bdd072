"""Web addresses, as they may be shown and written."""

import re
from urllib.parse import parse_qsl, urlencode, urlsplit

# The parameters of a query that choose what is served. Any other may hold a key.
PUBLIC_PARAMETER = re.compile(r"(deployment|model|engine)([-_]?(id|name|version))?|(api[-_]?)?version", re.IGNORECASE)


def without_secrets(url: str) -> str:
    """What is left out must not be hashed either, since a short secret can be guessed from its hash."""
    parts = urlsplit(url)
    public = [(name, value) for name, value in parse_qsl(parts.query) if PUBLIC_PARAMETER.fullmatch(name)]
    return parts._replace(netloc=parts.netloc.rpartition("@")[2], query=urlencode(sorted(public)), fragment="").geturl()
