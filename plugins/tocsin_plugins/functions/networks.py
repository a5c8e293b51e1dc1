"""These functions test IP addresses, which are text. An IPv4-mapped address (::ffff:10.0.0.1) counts as IPv4."""

from functools import lru_cache, partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from tocsin.plugin import Function, Type, hookimpl, quote
from tocsin_plugins.functions._signatures import TEXT, WHOLE, fixed

# Python's own list changes from one release to the next.
_PRIVATE_4 = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16")
_PRIVATE_6 = ("fc00::/7", "fe80::/10", "::1")
_LONGEST = 100


@lru_cache(maxsize=65_536)
def _address(text: str) -> IPv4Address | IPv6Address:
    try:
        address = ip_address(text if len(text) <= _LONGEST else "")
    except ValueError:
        raise ValueError(f"{quote(text)} is not an IP address") from None
    return getattr(address, "ipv4_mapped", None) or address


@lru_cache(maxsize=4096)
def _network(text: str) -> IPv4Network | IPv6Network:
    try:
        return ip_network(text if len(text) <= _LONGEST else "", strict=False)
    except ValueError:
        raise ValueError(f"{quote(text)} is not a network such as '10.0.0.0/8' or '2001:db8::/32'") from None


def _in_network(address: str, network: str) -> bool:
    return _address(address) in _network(network)


@lru_cache(maxsize=65_536)
def _is_private(address: str) -> bool:
    return any(_in_network(address, network) for network in (*_PRIVATE_4, *_PRIVATE_6))


@lru_cache(maxsize=65_536)
def _prefix(text: str, bits: int, bits6: int = 64) -> str:
    _check_bits(bits, 32)
    _check_bits(bits6, 128)
    address = int(parsed := _address(text))
    return str(IPv4Network((address, bits), False) if parsed.version == 4 else IPv6Network((address, bits6), False))


def _check_bits(bits: int, most: int) -> None:
    if not 0 <= bits <= most:
        raise ValueError(f"an IPv{4 if most == 32 else 6} prefix has 0 to {most} bits")


@hookimpl
def register_functions() -> list[Function]:
    bits, bits6 = WHOLE.checked(partial(_check_bits, most=32)), WHOLE.checked(partial(_check_bits, most=128))
    return [
        fixed("in_network", Type.BOOLEAN, _in_network, address=TEXT.checked(_address), network=TEXT.checked(_network)),
        fixed("is_private", Type.BOOLEAN, _is_private, address=TEXT),
        fixed("ip_prefix", Type.STRING, _prefix, address=TEXT, bits=bits, bits6=bits6, optional=1),
    ]
