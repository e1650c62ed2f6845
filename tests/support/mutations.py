"""Ways to damage an input: by the byte, by the MessagePack value, and by the TOML line."""

import msgspec

NUMBERS = [0, 1, -1, 255, 2**16, 2**31, 2**32, 2**53 + 1, 2**63, 2**64 - 1, -(2**63)]
ODD_VALUES = [
    *NUMBERS,
    *(None, True, 0.5, 1e308, float("nan"), float("inf")),
    *("", "\x1b[2J\u202e\0", "f" * 32, "x" * 2000, b"", bytes(32), bytes(64), bytes(5000)),
    *([], {}, [[]] * 300, {"type": "Status"}, {1: 2}, msgspec.msgpack.Ext(-1, b"\xff" * 12)),
]
# Among them lengths of four thousand million, deep nesting and broken UTF-8.
ODD_BYTES = [
    *(head + b"\xff" * 4 for head in (b"\xdd", b"\xdf", b"\xdb", b"\xc6", b"\xc9")),
    *(b"\x91" * 5000, b"\x81\xa1x" * 3000, b"\xa2\xc3\x28", b"\xc1", b"\0", b"\xff\xfe", b"\r\n"),
]
ODD_TOML = [
    *map(str, NUMBERS),
    *("nan", "inf", "-inf", "1e999", "1e-400", "-0.0", "0.5", "9" * 5000, "0x" + "f" * 5000),
    *("true", "2020-01-01", "07:32:00", '""', '" "', '"\\u0000\\u001b[2J"', '"\\ud800"', '"/"'),
    *("[]", "[0]", "[0, 0]", "[[]]", "[nan, inf]", '["a", "A"]', "{}", "{a = []}", "{kind = 1}"),
    *("[" * 2000, "[" * 200 + "]" * 200, "{a=" * 150 + "1" + "}" * 150, '"""', f'"{"x" * 5000}"'),
    *('"local"', '"federated"', '"record"', '"external"', '"gpt"', '"text"', '"robust"', '"image"'),
]


def damage_bytes(data, random):
    data = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 5])):
        start = random.randrange(len(data) + 1)
        end = start + random.choice([0, 1, 1, 2, 8, 100, len(data)])
        other = random.randrange(len(data) + 1)
        data[start:end] = random.choice(
            [b"", random.randbytes(1), data[other : other + 40], random.choice(ODD_BYTES)]
        )
    return bytes(data)


def damage_packed(data, random):
    if random.random() < 0.4:
        return damage_bytes(data, random)
    return msgspec.msgpack.encode(_damage_value(msgspec.msgpack.decode(data), random))


def _damage_value(value, random):
    if isinstance(value, dict | list) and value and random.random() < 0.9:
        key = random.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if random.random() < 0.1:
            del value[key]
        else:
            value[key] = _damage_value(value[key], random)
        return value
    if isinstance(value, bytes) and random.random() < 0.5:
        return random.randbytes(len(value))
    return random.choice(ODD_VALUES)


def damage_toml(texts, random):
    lines = random.choice(texts).splitlines()
    for _ in range(random.choice([1, 1, 2, 4])):
        index, choice = random.randrange(len(lines)), random.random()
        key, _, value = lines[index].partition(" = ")
        if choice < 0.55:
            lines[index] = f"{key} = {random.choice(ODD_TOML)}"
        elif choice < 0.75:
            lines.insert(index, random.choice(random.choice(texts).splitlines()))
        elif choice < 0.85:
            lines[index] = f"{key}{random.choice(['s', '.a', '.a' * 3000])} = {value}"
        else:
            lines[index] = ""
    data = "\n".join(lines).encode()
    return damage_bytes(data, random) if random.random() < 0.15 else data
