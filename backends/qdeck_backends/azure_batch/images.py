"""The operating system images that Batch supports."""

from typing import NamedTuple

from qdeck_backends.azure_batch import wire
from qdeck_backends.azure_batch.wire import Json
from qdeck_store.errors import UsageError, suggestion


class Image(NamedTuple):
    # publisher:offer:sku, in lower case.
    name: str
    reference: Json
    agent: str
    is_windows: bool
    verified: bool
    supported_until: float | None

    @classmethod
    def of(cls, listed: Json) -> "Image":
        reference = listed["imageReference"]
        return cls(
            name=":".join(reference[part] for part in ("publisher", "offer", "sku")).lower(),
            reference=reference,
            agent=listed["nodeAgentSKUId"],
            is_windows=listed["osType"].lower() == "windows",
            verified=listed["verificationType"].lower() == "verified",
            supported_until=wire.timestamp(listed.get("batchSupportEndOfLife")),
        )


def usable(listed: list[Json], now: float) -> list[Image]:
    """Images still in support, likeliest choice first: verified, Linux, Canonical's, no end in sight, newest."""
    images = [image for image in map(Image.of, listed) if (image.supported_until or now) >= now]
    images.sort(key=lambda image: (image.agent, image.name), reverse=True)
    return sorted(
        images,
        key=lambda image: (
            not image.verified,
            image.is_windows,
            not image.name.startswith(("canonical:", "microsoftwindowsserver:")),
            image.supported_until is not None,
            "arm64" in image.name,
        ),
    )


def choose(images: list[Image], text: str) -> Image:
    """An image by its name, by a part of the name that only one has, or the first `linux` or `windows` one."""
    wanted = text.strip().lower().removesuffix(":latest")
    if wanted in ("linux", "windows"):
        matches = [image for image in images if image.is_windows == (wanted == "windows")][:1]
    else:
        matches = [image for image in images if image.name == wanted]
        matches = matches or [image for image in images if wanted in image.name]
    if len(matches) > 1:
        names = ", ".join(image.name for image in matches[:5])
        raise UsageError(f"image: {text!r} fits {len(matches)} images, among them {names}.")
    if not matches:
        names = suggestion(wanted, (image.name for image in images))
        raise UsageError(f"image: Batch supports no image named {text!r}{names}")
    return matches[0]
