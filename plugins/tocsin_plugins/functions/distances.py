"""distance_km returns the great-circle distance between two places."""

from math import asin, cos, radians, sin, sqrt

from tocsin.plugin import Function, Type, hookimpl
from tocsin_plugins.functions._signatures import NUMBER, fixed

_MEAN_RADIUS_KM = 6371.0088


def _distance(lat1: float, lon1: float, lat2: float, lon2: float) -> float:
    if max(abs(lat1), abs(lat2)) > 90 or max(abs(lon1), abs(lon2)) > 360:
        raise ValueError("that is no place on Earth")
    north, east = sin(radians(lat2 - lat1) / 2), sin(radians(lon2 - lon1) / 2)
    haversine = north * north + cos(radians(lat1)) * cos(radians(lat2)) * east * east
    return 2 * _MEAN_RADIUS_KM * asin(sqrt(min(haversine, 1.0)))


@hookimpl
def register_functions() -> list[Function]:
    return [fixed("distance_km", Type.DOUBLE, _distance, lat1=NUMBER, lon1=NUMBER, lat2=NUMBER, lon2=NUMBER)]
