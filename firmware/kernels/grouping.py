"""Merges the overlapping windows that detect one face. A hit is (centre x, centre y, side, score)."""

from operator import itemgetter

import cython
import numpy as np
from cython.cimports.emosense.firmware.kernels.native import DoubleMatrix, Index, IndexVector, RankedHit
from cython.cimports.libc.stdlib import qsort

Hit = tuple[float, float, float, int]
_get_score = itemgetter(3)


@cython.cfunc
def _create_table(hits: list[Hit]) -> DoubleMatrix:
    table: DoubleMatrix = np.empty((len(hits), 4))
    i: Index
    for i in range(len(hits)):
        table[i, 0], table[i, 1], table[i, 2], table[i, 3] = hits[i]
    return table


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _compute_distance(table: DoubleMatrix, i: Index, j: Index) -> cython.double:
    """Return the Chebyshev distance between the centres in rows `i` and `j`."""
    distance: cython.double = max(abs(table[i, 0] - table[j, 0]), abs(table[i, 1] - table[j, 1]))
    return distance


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _find_root(parent: IndexVector, i: Index) -> Index:
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


def group_neighbours(hits: list[Hit], min_neighbours: cython.int) -> list[Hit]:
    """Return Viola-Jones groups, with OpenCV's tolerances. A group's score is its hit count.

    Hits whose edges are within a fifth of their side are linked. A group needs more than `min_neighbours`
    hits, and is dropped if it is inside a higher-scoring group.
    """
    table: DoubleMatrix = _create_table(sorted(hits))
    hit_count: Index = table.shape[0]
    parent: IndexVector = np.arange(hit_count)
    groups: DoubleMatrix = np.zeros((hit_count, 4))
    group_count: Index = 0
    i: Index
    j: Index
    with cython.nogil:
        for i in range(hit_count):
            for j in range(i + 1, hit_count):
                if table[j, 0] - table[i, 0] > 0.2 * table[i, 2]:
                    break
                tolerance: cython.double = 0.2 * min(table[i, 2], table[j, 2])
                if _compute_distance(table, i, j) + abs(table[i, 2] - table[j, 2]) / 2 <= tolerance:
                    parent[_find_root(parent, j)] = _find_root(parent, i)
        for i in range(hit_count):
            table[i, 3] = 1
            for j in range(4):
                groups[_find_root(parent, i), j] += table[i, j]
        for i in range(hit_count):
            if groups[i, 3] > max(min_neighbours, 0):
                for j in range(3):
                    groups[group_count, j] = groups[i, j] / groups[i, 3]
                groups[group_count, 3] = groups[i, 3]
                group_count += 1
    result = []
    for i in range(group_count):
        for j in range(group_count):
            is_inside: cython.bint = _compute_distance(groups, i, j) + groups[i, 2] / 2 <= 0.7 * groups[j, 2]
            if is_inside and i != j and (groups[j, 3] > max(3, groups[i, 3]) or groups[i, 3] < 3):
                break
        else:
            result.append((groups[i, 0], groups[i, 1], groups[i, 2], int(groups[i, 3])))
    return result


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _compare_by_x(first: cython.p_const_void, second: cython.p_const_void) -> cython.int:
    a: cython.pointer[RankedHit] = cython.cast(cython.pointer[RankedHit], first)
    b: cython.pointer[RankedHit] = cython.cast(cython.pointer[RankedHit], second)
    return 1 if a.x > b.x or (a.x == b.x and a.rank > b.rank) else -1


def merge_peaks(hits: list[Hit], min_score: cython.double) -> list[Hit]:
    """Merge each highest-scoring hit with those of similar position and size. Return the peaks, best first.

    A hit's weight is 1 plus its score above `min_score`. A peak is the weighted mean of its hits, and its
    score is their total weight.
    """
    hits = sorted(hits, key=_get_score, reverse=True)
    hit_count: Index = len(hits)
    memory = bytearray(hit_count * (cython.sizeof(RankedHit) + cython.sizeof(Index)))
    table: cython.pointer[RankedHit] = cython.cast(
        cython.pointer[RankedHit], cython.cast(cython.p_char, memory)
    )
    indices_by_rank: cython.pointer[Index] = cython.cast(cython.pointer[Index], table + hit_count)
    i: Index
    j: Index
    for i in range(hit_count):
        table[i].x, table[i].y, table[i].side, table[i].score = hits[i]
        table[i].rank = i
    qsort(table, hit_count, cython.sizeof(RankedHit), _compare_by_x)  # so a peak's hits are near its index
    for i in range(hit_count):
        indices_by_rank[table[i].rank] = i
    peaks = []
    for i in indices_by_rank[:hit_count]:
        best: RankedHit = table[i]
        if best.score < min_score:
            continue
        total: RankedHit = RankedHit(0, 0, 0, 0, 0)
        start: Index = i
        while start > 0 and best.x - table[start - 1].x <= 0.3 * best.side:
            start -= 1
        for j in range(start, hit_count):
            hit: RankedHit = table[j]
            if hit.x - best.x > 0.3 * best.side:
                break
            is_similar_size: cython.bint = best.side < 1.5 * hit.side and hit.side < 1.5 * best.side
            if is_similar_size and hit.score >= min_score and abs(hit.y - best.y) <= 0.3 * best.side:
                weight: cython.double = hit.score - min_score + 1
                total.x += weight * hit.x
                total.y += weight * hit.y
                total.side += weight * hit.side
                total.score += weight
                table[j].score = min_score - 1
        weight = total.score
        peaks.append((total.x / weight, total.y / weight, total.side / weight, int(weight)))
    return sorted(peaks, key=_get_score, reverse=True)
