"""ARA's own settings, with the database that DATABASE_URL names."""

import os
from urllib.parse import urlsplit

from ara.server.settings import *  # type: ignore[import-not-found]  # noqa: F403

_URL = urlsplit(os.environ["DATABASE_URL"])
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": _URL.hostname,
        "PORT": _URL.port,
        "USER": _URL.username,
        "NAME": _URL.path[1:],
    }
}
