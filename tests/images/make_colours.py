"""Writes images that have colour profiles, or are HEIC or AVIF, and beside each its sRGB pixels, as NAME.EXT.ppm.

It needs Pillow, and libheif's heif-enc and heif-convert. The profiles are made here, so that they are tiny.
"""

import io
import itertools
import struct
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageCms

OUT = Path(__file__).parent / "colours"
D50 = (0.9642, 1.0, 0.8249)
WIDE = {
    b"rXYZ": (0.6097, 0.3111, 0.0195),
    b"gXYZ": (0.2053, 0.6257, 0.0609),
    b"bXYZ": (0.1492, 0.0632, 0.7446),
}
P3_TO_SRGB = np.array([[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]])


def fixed(*numbers: float) -> bytes:
    return b"".join(struct.pack(">i", round(number * 65536)) for number in numbers)


def xyz(colour: tuple[float, ...]) -> bytes:
    return b"XYZ \0\0\0\0" + fixed(*colour)


def gamma(exponent: float) -> bytes:
    return b"curv\0\0\0\0" + struct.pack(">IHH", 1, round(exponent * 256), 0)


def profile(kind: bytes, tags: dict[bytes, bytes]) -> bytes:
    """`kind` is the device's class, its colour space and the connection space."""
    tags = {b"wtpt": xyz(D50)} | tags
    start, table, data = 132 + 12 * len(tags), b"", b""
    for name, value in tags.items():
        table += name + struct.pack(">II", start + len(data), len(value))
        data += value
    header = struct.pack(">I4xI12s12x4s28x", start + len(data), 0x02100000, kind, b"acsp") + fixed(*D50)
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + data


def press() -> bytes:
    """A table of two points for each ink, to Lab. Its black is neutral, or versions of LittleCMS would differ."""
    line = bytes(range(256))
    corners = itertools.product([0, 1], repeat=4)
    table = bytes(
        v
        for c, m, y, k in corners
        for v in (250 - 40 * (c + m) - 10 * y - 150 * k, 128 + 40 * (m - c), 128 + 40 * (y - c))
    )
    lut = b"mft1\0\0\0\0" + bytes([4, 3, 2, 0]) + fixed(1, 0, 0, 0, 1, 0, 0, 0, 1) + 4 * line + table + 3 * line
    return profile(b"prtrCMYKLab ", {b"A2B0": lut})


def in_srgb(image: Image.Image, icc: bytes) -> Any:
    return ImageCms.profileToProfile(image, io.BytesIO(icc), ImageCms.createProfile("sRGB"), outputMode="RGB")


def on_white(colours: Image.Image, alpha: Image.Image) -> Image.Image:
    return Image.composite(colours, Image.new("RGB", colours.size, "white"), alpha)


def save(name: str, image: Image.Image, icc: bytes, applies: bool = True, **options: Any) -> None:
    image.save(OUT / name, icc_profile=icc, **options)
    seen = Image.open(OUT / name)
    colours = in_srgb(seen, icc) if applies else seen.convert("RGB")
    (on_white(colours, seen.getchannel("A")) if seen.mode == "RGBA" else colours).save(OUT / f"{name}.ppm")


def save_heif(name: str, image: Image.Image, **options: Any) -> Image.Image:
    """Returns the file's samples as libheif's own tool gives them, since even its lossless mode rounds."""
    with tempfile.TemporaryDirectory() as folder:
        source, decoded = Path(folder) / "source.png", Path(folder) / "out.png"
        image.save(source, **options)
        subprocess.run(["heif-enc", "--lossless", "-o", OUT / name, source], check=True)
        subprocess.run(["heif-convert", "--quiet", OUT / name, decoded], check=True)
        return Image.open(decoded).convert("RGB")


def replace_colour_box(name: str, start: bytes) -> None:
    """Not every heif-enc writes primaries or a rotation, so they go over the box in which it names no colours."""
    data = bytearray((OUT / name).read_bytes())
    at = data.index(b"colrnclx")
    data[at : at + len(start)] = start
    first = data.index(b"ipma") + 15  # of the image's properties, among which a rotation must follow the size
    properties = slice(first, first + data[first - 1])
    data[properties] = data[properties][::-1]
    (OUT / name).write_bytes(data)


def from_p3(image: Image.Image) -> Image.Image:
    coded = np.asarray(image) / 255
    linear = (np.where(coded < 0.04045, coded / 12.92, ((coded + 0.055) / 1.055) ** 2.4) @ P3_TO_SRGB.T).clip(0, 1)
    coded = np.where(linear < 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)
    return Image.fromarray(np.round(coded * 255).astype(np.uint8))


def main() -> None:
    OUT.mkdir(exist_ok=True)
    y, x = np.mgrid[:16, :24]
    channels = np.stack([70 + 5 * x, 180 - 6 * y, 80 + 2 * x + 3 * y, 255 - 8 * x], -1).astype(np.uint8)
    rgba = Image.fromarray(channels)
    rgb = rgba.convert("RGB")
    curves = dict.fromkeys([b"rTRC", b"gTRC", b"bTRC"], gamma(2.2))
    wide = profile(b"mntrRGB XYZ ", {name: xyz(colour) for name, colour in WIDE.items()} | curves)
    grey = profile(b"mntrGRAYXYZ ", {b"kTRC": gamma(1.0)})
    save("wide.jpg", rgb, wide)
    save("wide.png", rgba, wide)
    save("wide.webp", rgb, wide, lossless=True)
    save("grey.png", rgb.convert("L"), grey)
    save("press.jpg", Image.frombytes("CMYK", rgba.size, rgba.tobytes()), press())
    save("plain_srgb.png", rgb, ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), applies=False)
    save("plain_mismatched.jpg", rgb, grey, applies=False)
    rgb.save(OUT / "refused_damaged.jpg", icc_profile=wide[:150])

    in_srgb(save_heif("wide.heic", rgb, icc_profile=wide), wide).save(OUT / "wide.heic.ppm")
    on_white(save_heif("plain_alpha.avif", rgba), rgba.getchannel("A")).save(OUT / "plain_alpha.avif.ppm")
    from_p3(save_heif("p3.avif", rgb)).save(OUT / "p3.avif.ppm")
    replace_colour_box("p3.avif", b"colrnclx" + struct.pack(">HH", 12, 13))
    save_heif("refused_hdr.avif", rgb)
    replace_colour_box("refused_hdr.avif", b"colrnclx" + struct.pack(">HH", 9, 16))
    save_heif("plain_turned.avif", rgb.convert("L").convert("RGB")).transpose(Image.Transpose.ROTATE_90).save(
        OUT / "plain_turned.avif.ppm"
    )
    replace_colour_box("plain_turned.avif", b"irot\1")


if __name__ == "__main__":
    main()
