"""Seeded damage to files, of the kinds that get past a first glance."""

import json
import re
import struct

import numpy as np
from safetensors.numpy import load, save

SIZES = [0, 1, -1, 2, 3, 7, 17, 255, 2**16, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 2**40, 2**48, 2**63 - 1, 2**64]
VALUES = [*SIZES, None, True, False, 0.5, -1e308, float("nan"), float("inf"), 10**400, "", "x", "../outside", "a\0b"]
VALUES += ['"; %s {0} \\', "\ud800", "x" * 5000, [], {}, [[]], [None], [0, 0], ["x"], {"x": 1}, [1] * 17]
WORDS = [*map(str, SIZES), "", "nan", "inf", "1e999", "-0", "0x10", "1_0", "9" * 5000, "٣", "é", "\0", "\r", "\n", "\t"]
WORDS += [
    *":,|\"'[]{}#&*!~%-",
    "::",
    "[]",
    "[[1]]",
    "{a: 1}",
    "&a x",
    "*a",
    "<<: 1",
    "!!binary x",
    "~x",
    "true",
    "null",
]
WORDS += [r'"\ud800"', r'"\UFFFFFFFF"']


def in_bytes(contents, chance):
    data = bytearray(contents or b"\0")
    for _ in range(chance.choice([1, 1, 2, 5])):
        # Headers come first, and a trailer last.
        place = chance.choice([chance.randrange(len(data)), chance.randrange(64), -chance.randrange(64)]) % len(data)
        length = chance.choice([1, 2, 4, 8, 50])
        match chance.randrange(7):
            case 0 | 1:
                data[place] ^= 1 << chance.randrange(8)
            case 2:
                data[place : place + length] = chance.randbytes(chance.choice([length, 1]))
            case 3 | 4:
                width, order = chance.choice([4, 8]), chance.choice(["little", "big"])
                place -= place % 4
                data[place : place + width] = (chance.choice(SIZES) % 256**width).to_bytes(width, order)
            case 5:
                data[place:place] = data[chance.randrange(len(data)) :][:length] * chance.choice([1, 1, 1000])
            case 6:
                del data[place + 1 : chance.choice([len(data), place + length])]
    return bytes(data)


def in_text(contents, chance):
    parts = re.split(r"([\w.]+)", contents.decode())
    for _ in range(chance.choice([1, 1, 2, 4])):
        place = chance.randrange(len(parts))
        word = chance.choice(chance.choice([WORDS, WORDS, parts]))
        parts[place] = chance.choice([word, word, parts[place] + word])
    return "".join(parts).encode()


def in_json(contents, chance):
    """A part gives way to an odd value, to a number near it, or to what its key holds elsewhere."""
    document = [json.loads(contents)]
    places = [(document, 0)]
    for holder, key in places:
        if isinstance(part := holder[key], dict | list):
            places += [(part, each) for each in (part if isinstance(part, dict) else range(len(part)))]
    for holder, key in chance.sample(places, min(chance.choice([1, 1, 1, 2]), len(places))):
        if isinstance(holder, list) and key >= len(holder):
            continue
        old, way = holder[key], chance.randrange(10)
        if way < 1 and holder is not document:
            del holder[key]
        elif way < 5 and type(old) is int:
            holder[key] = chance.choice([old + 1, old - 1, 2 * old, -old, chance.choice(SIZES)])
        elif way < 7:
            alike = [it[at] for it, at in places if at == key and (at in it if isinstance(it, dict) else at < len(it))]
            holder[key] = json.loads(json.dumps(chance.choice(alike)))
        else:
            holder[key] = chance.choice(VALUES)
    return json.dumps(document[0]).encode()


def in_tensors(contents, chance):
    """Mostly into another valid file."""
    if chance.random() < 0.25:
        end = 8 + struct.unpack_from("<Q", contents)[0]
        header = in_json(contents[8:end], chance)
        return struct.pack("<Q", len(header)) + header + contents[end:]
    tensors = load(contents)
    old = tensors.pop(name := chance.choice(sorted(tensors)))
    with np.errstate(all="ignore"):
        odd = np.full(old.shape, chance.choice([-1, 2**31 - 1, 2**62, np.nan])).astype(old.dtype)
        other = old.astype(chance.choice(["bool", "int8", "uint8", "int64", "uint64", "float16", "float64"]))
    new = chance.choice(
        [odd, odd, other, old.ravel()[1:], old.ravel()[:0], old[None], old.T, np.tile(old, 2), old.sum()]
    )
    return save(tensors | {chance.choice([name] * 8 + ["x", name + "x"]): np.array(new, order="C")})


def mutated(name, contents, chance):
    ways = {"json": in_json, "safetensors": in_tensors, "yaml": in_text, "txt": in_text}
    return (ways.get(name.rpartition(".")[2], in_bytes) if chance.random() < 0.85 else in_bytes)(contents, chance)
