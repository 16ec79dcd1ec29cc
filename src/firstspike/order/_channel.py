"""Sending bytes through noisy neurons, one order a symbol."""

import hashlib
import math
import zlib
from dataclasses import dataclass

import numpy as np

from firstspike._support.arrays import Floats, Indices
from firstspike._support.progress import progress
from firstspike.order._checks import check_count
from firstspike.order._codes import OrderCode
from firstspike.order._noise import Noise, noisy_times, place
from firstspike.order._permutations import all_orders, is_order, positions, rank
from firstspike.order._results import Solution

MOST_BYTES = 64 * 2**20
_CHECK_BYTES = 4
_LONGEST_BLOCK = 256
_PILOT_SYMBOLS = 50_000
_BLOCKS_IN_A_BATCH = 1024
# Below this many bits a symbol, nearly every block arrives damaged.
_LEAST_BITS = 0.05


@dataclass(frozen=True, repr=False)
class Transmission:
    """What `send` measured.

    - `received`: the bytes that came out, which passed a SHA-256 check.
    - `symbols`: the orders sent, with checksums and repeats; `symbol_errors` of them were misread.
    - `blocks`: the blocks of the data; `repeats` more were sent because a checksum failed.
    - `states_used`: how many different orders were sent.
    - `capacity`: the bits that one noisy order can carry, estimated from 50,000 pilot symbols and those sent.
    """

    received: bytes
    symbols: int
    symbol_errors: int
    blocks: int
    repeats: int
    states_used: int
    capacity: float

    @property
    def bits_per_symbol(self) -> float:
        """The data's bits over all the symbols that it took."""
        return 8 * len(self.received) / self.symbols

    def __repr__(self) -> str:
        return f"Transmission({len(self.received):,} bytes, {self.bits_per_symbol:.3f} bits per symbol)"


class _NoisyChannel:
    """Equal noisy neurons, with a tally of all that they have carried."""

    def __init__(self, code: OrderCode, noise: Noise, rng: np.random.Generator) -> None:
        self.code, self.noise, self.rng = code, noise, rng
        self.size = code.words.shape[1]
        self.placement: Solution = place(np.arange(self.size), noise)
        self.patterns, self.carried = np.zeros(math.factorial(self.size), np.int64), 0

    def carry(self, symbols: Indices) -> Indices:
        # The neurons are alike, so a word only decides which of them gets which current.
        by_place = noisy_times(self.placement, self.noise, symbols.size, seed=self.rng)
        self._tally(by_place)
        times = np.take_along_axis(by_place, positions(self.code.encode(symbols.ravel())), 1)
        return self.code.decode_times(times).reshape(symbols.shape)

    def _tally(self, by_place: Floats) -> None:
        self.carried += len(by_place)
        self.patterns += np.bincount(
            rank(by_place[is_order(by_place)].argsort()), minlength=len(self.patterns)
        )

    def capacity(self) -> float:
        """`log₂ M!` less the entropy of the error pattern, with trials that give no order as erasures."""
        shares = self.patterns[self.patterns > 0] / self.patterns.sum()
        return float(
            self.patterns.sum() / self.carried * (math.log2(len(self.patterns)) + shares @ np.log2(shares))
        )


@dataclass(frozen=True)
class _Framing:
    """Blocks of `length` symbols in base `base`, each holding `payload` bytes and their CRC-32."""

    base: int
    length: int

    @property
    def payload(self) -> int:
        return ((self.base**self.length).bit_length() - 1) // 8 - _CHECK_BYTES

    def bits_per_symbol(self, symbol_error: float) -> float:
        return 8 * self.payload / self.length * (1 - symbol_error) ** self.length

    def pack(self, block: bytes) -> list[int]:
        number, symbols = int.from_bytes(block + zlib.crc32(block).to_bytes(_CHECK_BYTES)), []
        for _ in range(self.length):
            number, symbol = divmod(number, self.base)
            symbols.append(symbol)
        return symbols

    def unpack(self, symbols: list[int]) -> bytes | None:
        """The block, or `None` if it is damaged."""
        number = 0
        for symbol in reversed(symbols):
            number = number * self.base + symbol
        content, checksum = divmod(number, 256**_CHECK_BYTES)
        if content.bit_length() > 8 * self.payload:
            return None
        block = content.to_bytes(self.payload)
        return block if zlib.crc32(block) == checksum else None


def send(data: bytes, noise: Noise, *, code: OrderCode | None = None, seed: int = 0) -> Transmission:
    """Send up to 64 MiB through noisy neurons, and return it whole or raise `ValueError`.

    The symbols are all 720 orders of six neurons, or the words of `code`, with currents from `place`. The
    data goes in blocks with a CRC-32 each, of the length that suits the error rate of some pilot symbols.
    The receiver asks again for a damaged block, over a return path that is taken to be free of noise.
    """
    if not isinstance(data, bytes | bytearray):
        raise ValueError(f"data must be bytes, not {type(data).__name__}; for a file use Path.read_bytes()")
    check_count("the length of data", len(data), 0, MOST_BYTES)
    code = code or OrderCode(all_orders(6))
    check_count("the number of neurons in a word", code.words.shape[1], 2, 8)
    rng = np.random.default_rng(seed)
    link = _NoisyChannel(code, noise, rng)
    pilot = rng.integers(len(code), size=_PILOT_SYMBOLS)
    symbol_error = float((link.carry(pilot) != pilot).mean())
    framings = [_Framing(len(code), length) for length in range(1, _LONGEST_BLOCK + 1)]
    framing = max(
        (each for each in framings if each.payload > 0), key=lambda each: each.bits_per_symbol(symbol_error)
    )
    if framing.bits_per_symbol(symbol_error) < _LEAST_BITS:
        raise ValueError(
            f"the noise spoils {symbol_error:.0%} of the symbols, too many to send anything; "
            "use a code with a larger distance, from find_code"
        )

    message = len(data).to_bytes(8) + hashlib.sha256(data).digest() + data
    batch_bytes, parts = framing.payload * _BLOCKS_IN_A_BATCH, []
    used, blocks, repeats, errors = np.zeros(len(code), bool), 0, 0, 0
    with progress("Sending", len(message), "B") as bar:
        for start in range(0, len(message), batch_bytes):
            batch = message[start : start + batch_bytes]
            pieces = [batch[at : at + framing.payload] for at in range(0, len(batch), framing.payload)]
            sent = np.array([framing.pack(piece.ljust(framing.payload, b"\0")) for piece in pieces])
            part, repeated, misread = _deliver(link, framing, sent)
            parts.append(part)
            used[sent] = True
            blocks, repeats, errors = blocks + len(sent), repeats + repeated, errors + misread
            bar.update(len(batch))
    arrived = b"".join(parts)
    received = arrived[40 : 40 + int.from_bytes(arrived[:8])]
    if hashlib.sha256(received).digest() != arrived[8:40]:
        raise ValueError(
            "a damaged block passed its checksum; send again with another seed or a stronger code"
        )
    symbols = (blocks + repeats) * framing.length
    return Transmission(received, symbols, errors, blocks, repeats, int(used.sum()), link.capacity())


def _deliver(link: _NoisyChannel, framing: _Framing, sent: Indices) -> tuple[bytes, int, int]:
    """Send blocks until each has arrived. Return their bytes, the repeats and the misread symbols."""
    arrived: dict[int, bytes] = {}
    tries = errors = 0
    while waiting := [index for index in range(len(sent)) if index not in arrived]:
        heard = link.carry(sent[waiting])
        tries, errors = tries + len(waiting), errors + int((heard != sent[waiting]).sum())
        for index, symbols in zip(waiting, heard.tolist(), strict=True):
            if (block := framing.unpack(symbols)) is not None:
                arrived[index] = block
    return b"".join(arrived[index] for index in range(len(sent))), tries - len(sent), errors
