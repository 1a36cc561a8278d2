"""Writes that are delayed, failed or repeated on their way to the API server."""

import asyncio
import threading

import pytest
from aiohttp import web

from tests.support.cluster import eventually
from tests.support.control_plane import NODES, PODS
from tests.support.kube_live import bound, create, start, waits, where
from tests.support.kube_objects import node, pod
from tests.support.meddling import meddling, refused, timed_out


@pytest.mark.parametrize("status", [500, 502, 408])
def test_a_bind_that_lands_after_its_error_and_later_refusals_keeps_its_room(plane, home, status):
    create(plane, NODES, node("a", cpu=8))
    create(plane, PODS, pod("late", 8, priorityClassName="p10"), pod("rival", 8))
    tries, may_land = [], threading.Event()

    async def meddle(request, send):
        if request.path.endswith("late/binding"):
            tries.append(send)
            if may_land.is_set():
                await tries[0]()
            return refused() if len(tries) > 1 else web.Response(status=status)

    with meddling(plane, meddle) as kubeconfig:
        start(home, plane, kubeconfig=kubeconfig)
        eventually(lambda: len(tries) > 2)
        waits(plane, "rival", "too little cpu")
        may_land.set()
        bound(plane, "late")
        assert where(plane) == {"late": "a", "rival": None}


def test_a_bind_that_is_sent_twice_keeps_its_room(plane, home):
    create(plane, NODES, node("a", cpu=8))
    create(plane, PODS, pod("twice", 8, priorityClassName="p10"), pod("rival", 8))

    async def meddle(request, send):
        if request.method != "GET" and "/pods/" in request.path:
            await send()

    with meddling(plane, meddle) as kubeconfig:
        start(home, plane, kubeconfig=kubeconfig)
        bound(plane, "twice")
        waits(plane, "rival", "too little cpu")


def test_binds_that_always_fail_do_not_hold_up_others(plane, home):
    create(plane, NODES, node("a", cpu=100, memory="100Gi"))
    create(plane, PODS, *(pod(f"stuck-{n}", priorityClassName="p10") for n in range(80)))
    create(plane, PODS, pod("other"))

    async def meddle(request, send):
        if "/stuck-" in request.path and request.method == "POST":
            return timed_out()

    with meddling(plane, meddle) as kubeconfig:
        start(home, plane, kubeconfig=kubeconfig)
        assert bound(plane, "other") == "a"


def test_an_eviction_is_tried_again_after_a_servers_error(plane, home):
    create(plane, NODES, node("a"))
    create(plane, PODS, pod("victim", 4, nodeName="a"), pod("urgent", 4, priorityClassName="p10"))
    failed = set()

    async def meddle(request, send):
        if "/victim" in request.path and request.method not in failed:
            failed.add(request.method)
            return timed_out()

    with meddling(plane, meddle) as kubeconfig:
        start(home, plane, kubeconfig=kubeconfig)
        eventually(lambda: plane.items(PODS)["victim"]["metadata"].get("deletionTimestamp"))
    assert failed == {"PATCH", "DELETE"}


def test_a_restart_lets_the_last_terms_binds_land_before_it_gives_their_room_away(plane, home):
    create(plane, NODES, node("a", cpu=8))
    create(plane, PODS, pod("late", 8))
    held, landed = [], []

    async def meddle(request, send):
        if request.path.endswith("late/binding"):
            held.append(send)
            return timed_out()
        if "/leases" in request.path and request.method == "PUT" and restarted and not landed:
            landed.append(asyncio.create_task(land_in_a_while()))

    async def land_in_a_while():
        await asyncio.sleep(2)
        await held[0]()

    restarted = False
    with meddling(plane, meddle) as kubeconfig:
        scheduler = start(home, plane, kubeconfig=kubeconfig)
        eventually(lambda: held)
        scheduler.kill()
        scheduler.wait()
        create(plane, PODS, pod("rival", 8, priorityClassName="p10-never"))
        restarted = True
        start(home, plane, kubeconfig=kubeconfig)
        waits(plane, "rival", "too little cpu")
        assert where(plane) == {"late": "a", "rival": None}
