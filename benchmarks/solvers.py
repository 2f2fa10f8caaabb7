"""Three explicit solvers, each written with array slices and again as workunits.

A step takes its state, with one layer of ghost cells, and returns the next. The array forms are
plain NumPy style, and take the namespace as `xp`.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import pkport as pk

GAMMA, GRAVITY, CFL = 1.4, 9.81, 0.2
VELOCITY, DIFFUSIVITY = (0.3, -0.2), 0.1


def cells(side: int) -> pk.MDRangePolicy:
    return pk.MDRangePolicy([1, 1], [side - 1, side - 1])


def copy_edges(a: Any) -> None:
    a[..., 0, :] = a[..., 1, :]
    a[..., -1, :] = a[..., -2, :]
    a[..., :, 0] = a[..., :, 1]
    a[..., :, -1] = a[..., :, -2]


def euler(xp: Any, q: Any) -> Any:
    """Rusanov's scheme for a compressible gas, on the stacked conserved variables."""
    rho, mx, my, energy = q[0], q[1], q[2], q[3]
    u, v = mx / rho, my / rho
    p = (GAMMA - 1) * (energy - 0.5 * rho * (u * u + v * v))
    c = xp.sqrt(GAMMA * p / rho)
    sx, sy = xp.abs(u) + c, xp.abs(v) + c
    dt = CFL / xp.max(xp.maximum(sx, sy))
    f = xp.stack([mx, mx * u + p, my * u, (energy + p) * u])
    g = xp.stack([my, mx * v, my * v + p, (energy + p) * v])
    ax = xp.maximum(sx[:-1, 1:-1], sx[1:, 1:-1])
    ay = xp.maximum(sy[1:-1, :-1], sy[1:-1, 1:])
    fx = 0.5 * (f[:, :-1, 1:-1] + f[:, 1:, 1:-1] - ax * (q[:, 1:, 1:-1] - q[:, :-1, 1:-1]))
    fy = 0.5 * (g[:, 1:-1, :-1] + g[:, 1:-1, 1:] - ay * (q[:, 1:-1, 1:] - q[:, 1:-1, :-1]))
    q[:, 1:-1, 1:-1] -= dt * (fx[:, 1:] - fx[:, :-1] + fy[:, :, 1:] - fy[:, :, :-1])
    copy_edges(q)
    return q


@pk.function
def gas(q, i, j):
    """The conserved variables, their two fluxes, and the two fastest signals."""
    rho, mx, my, energy = q[0, i, j], q[1, i, j], q[2, i, j], q[3, i, j]
    u, v = mx / rho, my / rho
    p = (GAMMA - 1) * (energy - 0.5 * rho * (u * u + v * v))
    c = math.sqrt(GAMMA * p / rho)
    f = mx, mx * u + p, my * u, (energy + p) * u
    g = my, mx * v, my * v + p, (energy + p) * v
    return (rho, mx, my, energy), (f, g), (abs(u) + c, abs(v) + c)


@pk.function
def rusanov(left, right, axis, k):
    speed = max(left[2][axis], right[2][axis])
    return 0.5 * (left[1][axis][k] + right[1][axis][k] - speed * (right[0][k] - left[0][k]))


@pk.workunit
def fastest_signal(i, j, fastest, q):
    sx, sy = gas(q, i, j)[2]
    fastest = max(fastest, max(sx, sy))


@pk.workunit
def euler_cell(i, j, new, q, dt):
    here, west, east = gas(q, i, j), gas(q, i - 1, j), gas(q, i + 1, j)
    south, north = gas(q, i, j - 1), gas(q, i, j + 1)
    for k in range(4):
        change = rusanov(here, east, 0, k) - rusanov(west, here, 0, k) + rusanov(here, north, 1, k)
        new[k, i, j] = q[k, i, j] - dt * (change - rusanov(south, here, 1, k))


def euler_workunits(q: Any, new: Any) -> Any:
    everywhere = pk.MDRangePolicy([0, 0], q.shape[1:])
    dt = CFL / pk.parallel_reduce(everywhere, fastest_signal, q=q)
    pk.parallel_for(cells(q.shape[1]), euler_cell, new=new, q=q, dt=dt)
    copy_edges(new)
    return new


def shallow_water(xp: Any, state: Any) -> Any:
    """Lax and Wendroff's two-step scheme, on a height and two momenta that are updated in place."""
    h, hu, hv = state[0], state[1], state[2]
    dt, half = 0.02, 0.5 * GRAVITY

    def half_step(low: Any, high: Any, along: Any, across: Any) -> Any:
        push, shear = along * along / h + half * h * h, along * across / h
        return (
            0.5 * (h[high] + h[low]) - 0.5 * dt * (along[high] - along[low]),
            0.5 * (along[high] + along[low]) - 0.5 * dt * (push[high] - push[low]),
            0.5 * (across[high] + across[low]) - 0.5 * dt * (shear[high] - shear[low]),
        )

    hx, ux, vx = half_step(np.s_[:-1, 1:-1], np.s_[1:, 1:-1], hu, hv)
    hy, vy, uy = half_step(np.s_[1:-1, :-1], np.s_[1:-1, 1:], hv, hu)

    def divergence(x: Any, y: Any) -> Any:
        return x[1:] - x[:-1] + y[:, 1:] - y[:, :-1]

    h[1:-1, 1:-1] -= dt * divergence(ux, vy)
    hu[1:-1, 1:-1] -= dt * divergence(ux * ux / hx + half * hx * hx, vy * uy / hy)
    hv[1:-1, 1:-1] -= dt * divergence(ux * vx / hx, vy * vy / hy + half * hy * hy)
    for field in h, hu, hv:
        copy_edges(field)
    return state


@pk.function
def water_flux(h, along, across):
    return along, along * along / h + 0.5 * GRAVITY * h * h, along * across / h


@pk.function
def face_flux(s, i, j, di, dj, dt):
    low = s[0, i, j], s[1 + dj, i, j], s[2 - dj, i, j]
    high = s[0, i + di, j + dj], s[1 + dj, i + di, j + dj], s[2 - dj, i + di, j + dj]
    a, b = water_flux(*low), water_flux(*high)
    return water_flux(*[0.5 * (high[k] + low[k]) - 0.5 * dt * (b[k] - a[k]) for k in range(3)])


@pk.workunit
def water_cell(i, j, new, s, dt):
    west, east = face_flux(s, i - 1, j, 1, 0, dt), face_flux(s, i, j, 1, 0, dt)
    south, north = face_flux(s, i, j - 1, 0, 1, dt), face_flux(s, i, j, 0, 1, dt)
    new[0, i, j] = s[0, i, j] - dt * (east[0] - west[0] + north[0] - south[0])
    new[1, i, j] = s[1, i, j] - dt * (east[1] - west[1] + north[2] - south[2])
    new[2, i, j] = s[2, i, j] - dt * (east[2] - west[2] + north[1] - south[1])


def shallow_water_workunits(state: Any, new: Any) -> Any:
    pk.parallel_for(cells(state.shape[1]), water_cell, new=new, s=state, dt=0.02)
    copy_edges(new)
    return new


def transport(xp: Any, state: Any) -> Any:
    """Upwind advection and diffusion, as fluxes through faces. It returns a new array."""
    (u, v), c = VELOCITY, state[0]
    fx = u * c[:-1, 1:-1] - DIFFUSIVITY * (c[1:, 1:-1] - c[:-1, 1:-1])
    fy = v * c[1:-1, 1:] - DIFFUSIVITY * (c[1:-1, 1:] - c[1:-1, :-1])
    new = state.copy()
    new[0, 1:-1, 1:-1] = c[1:-1, 1:-1] - (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])
    copy_edges(new)
    return new


@pk.workunit
def transport_cell(i, j, new, s):
    (u, v), c = VELOCITY, s[0, i, j]
    west = u * s[0, i - 1, j] - DIFFUSIVITY * (c - s[0, i - 1, j])
    east = u * c - DIFFUSIVITY * (s[0, i + 1, j] - c)
    south = v * c - DIFFUSIVITY * (c - s[0, i, j - 1])
    north = v * s[0, i, j + 1] - DIFFUSIVITY * (s[0, i, j + 1] - c)
    new[0, i, j] = c - (east - west + north - south)


def transport_workunits(state: Any, new: Any) -> Any:
    pk.parallel_for(cells(state.shape[1]), transport_cell, new=new, s=state)
    copy_edges(new)
    return new


class Solver(NamedTuple):
    with_arrays: Callable[[Any, Any], Any]
    with_workunits: Callable[[Any, Any], Any]  # takes the state, and room for the next
    at_rest: tuple[float, ...]  # the value of each field

    def start(self, side: int) -> np.ndarray:
        ripples = np.random.default_rng(0).uniform(0, 0.1, (len(self.at_rest), side, side))
        return np.array(self.at_rest)[:, None, None] + ripples


SOLVERS = {
    "Euler": Solver(euler, euler_workunits, (1, 0, 0, 2.5)),
    "Shallow water": Solver(shallow_water, shallow_water_workunits, (1, 0, 0)),
    "Transport": Solver(transport, transport_workunits, (1,)),
}
