"""Plants seeded secrets in cases that mark their place."""

import json
import random
import string
from pathlib import Path

from tasks_bridge.protocol.sanitising import sanitise

_WORDS = ("swordfish", "dragon", "letmein", "sunshine", "monkey", "tigerlily", "blueberry", "trustno", "football")


def cases(name):
    return json.loads((Path(__file__).parents[1] / "data/secrets" / f"{name}.json").read_text())


def letters_and_digits(generator, length):
    return "".join(generator.choices(string.ascii_letters + string.digits, k=length))


def token(generator):
    is_hexadecimal = generator.random() < 0.5
    return generator.randbytes(16).hex() if is_hexadecimal else letters_and_digits(generator, generator.randint(17, 64))


def password(generator):
    """A quarter each: a plain word, a word with digits, one with a capital and symbols too, and a generated one."""
    word, number = generator.choice(_WORDS), generator.randint(1, 9999)
    mixed = f"{word.title()}{number}{generator.choice(['!', '!x', '_', '*'])}"
    return generator.choice([word, f"{word}{number}", mixed, letters_and_digits(generator, generator.randint(10, 20))])


def planted(case, marker, secret):
    return json.loads(json.dumps(case).replace(marker, secret))


def missed(listed, seed, times):
    """Plants `times` secrets in each case. Returns those values in which the secret, or an end of it, is stored."""
    generator, found = random.Random(seed), []
    for case in listed * times:
        marker, make = ("$PASSWORD", password) if "$PASSWORD" in json.dumps(case) else ("$TOKEN", token)
        stored = sanitise(value := planted(case, marker, secret := make(generator)))
        if secret[:8] in stored or secret[-8:] in stored:
            found.append(value)
    return found


def changed(listed):
    return [case for case in listed if json.loads(sanitise(case)) != case]
