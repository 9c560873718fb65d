"""The environment variables that configure the cache and downloads."""

import os
from pathlib import Path

import platformdirs


def get_cache_directory() -> Path:
    """Return the directory that holds CmdStan and the compiled programs."""
    directory = os.environ.get("STANREG_CACHE_DIR") or platformdirs.user_cache_dir("stanreg")
    return Path(directory).expanduser().absolute()


def are_downloads_allowed() -> bool:
    """Test whether STANREG_NO_DOWNLOAD is unset or false."""
    return os.environ.get("STANREG_NO_DOWNLOAD", "").lower() in ("", "0", "false", "no")
