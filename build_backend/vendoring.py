"""maturin's build back end, told to put OpenBLAS inside the wheel.

Left alone, it builds a wheel for `pip install .` that points into pip's temporary environment.
"""

from collections.abc import Mapping
from typing import Any

import maturin
from maturin import *  # noqa: F403 - the hooks that need no change

Settings = Mapping[str, Any] | None
# Links against an older glibc than the machine's. Pinned, as its flags change between releases.
ZIG = "ziglang==0.17.1"


def get_requires_for_build_wheel(config_settings: Settings = None) -> list[str]:
    uses_zig = "--zig" in maturin.get_maturin_pep517_args(config_settings)
    return maturin.get_requires_for_build_wheel(config_settings) + ([ZIG] if uses_zig else [])


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    arguments = maturin.get_maturin_pep517_args(config_settings)
    if "--compatibility" not in arguments:
        arguments = [*arguments, "--compatibility", "pypi"]
    settings = {"maturin.build-args": arguments}
    return maturin.build_wheel(wheel_directory, settings, metadata_directory)
