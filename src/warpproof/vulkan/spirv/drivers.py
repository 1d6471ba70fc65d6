"""Finds the Vulkan implementations on this machine."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from warpproof.findings import InputError

_ADVICE = (
    "install your GPU's driver, or one for the CPU: "
    "apt-get install libvulkan1 mesa-vulkan-drivers (lavapipe) or chromium-common (SwiftShader)"
)
_SWIFTSHADER = (
    "/usr/lib/chromium/vk_swiftshader_icd.json",
    "/opt/google/chrome/vk_swiftshader_icd.json",
)
"""It comes with browsers, which do not tell the loader about it."""
_CHOICES = ("VK_ICD_FILENAMES", "VK_DRIVER_FILES", "VK_ADD_DRIVER_FILES")


def bindings() -> Any:
    try:
        import vulkan
    except ImportError:
        advice = "pip install 'warpproof[flesh]'"
        raise InputError(f"running on Vulkan needs a package: {advice}") from None
    except OSError:
        raise InputError(f"there is no Vulkan loader; {_ADVICE}") from None
    return vulkan


@contextmanager
def with_swiftshader() -> Iterator[None]:
    manifests = [it for it in _SWIFTSHADER if Path(it).exists()]
    if not manifests or any(it in os.environ for it in _CHOICES):
        yield
        return
    os.environ["VK_ADD_DRIVER_FILES"] = manifests[0]
    try:
        yield
    finally:
        del os.environ["VK_ADD_DRIVER_FILES"]


@cache
def physical_devices() -> dict[str, Any]:
    """By name, with GPUs first. They belong to one instance, which lasts as long as the process."""
    vk = bindings()
    application = vk.VkApplicationInfo(pApplicationName="warpproof", apiVersion=version(1, 2))
    request = vk.VkInstanceCreateInfo(pApplicationInfo=application)
    try:
        with with_swiftshader():
            instance = vk.vkCreateInstance(request, None)
            handles = list(vk.vkEnumeratePhysicalDevices(instance))
    except vk.VkError:
        handles = []
    found = []
    for handle in handles:
        properties = vk.vkGetPhysicalDeviceProperties(handle)
        is_cpu = properties.deviceType == vk.VK_PHYSICAL_DEVICE_TYPE_CPU
        found.append((is_cpu, properties.deviceName.replace("llvmpipe", "lavapipe"), handle))
    found.sort(key=lambda device: (device[0], device[1].lower()))
    return {f"{at}: {name}": handle for at, (_, name, handle) in enumerate(found)}


def choose(wanted: str | None) -> tuple[str, Any]:
    """The first device with that number, or with that text in its name."""
    if not (devices := physical_devices()):
        raise InputError(f"there is no Vulkan driver; {_ADVICE}")
    text = (wanted or "").lower().replace("llvmpipe", "lavapipe")
    is_number = text.isdigit() and len(text) < 3
    for label, handle in devices.items():
        number, _, name = label.partition(": ")
        if text == number if is_number else text in name.lower():
            return name, handle
    raise InputError(f"no Vulkan device is `{wanted}`; there are {'; '.join(devices)}")


def version(major: int, minor: int) -> int:
    return major << 22 | minor << 12
