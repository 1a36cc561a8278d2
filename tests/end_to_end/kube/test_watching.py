import asyncio

from muster.kube import objects
from muster.kube.live import api, watching


def test_a_quiet_watch_stays_current_from_one_request_to_the_next(plane, monkeypatch):
    monkeypatch.setattr(watching, "WATCH_S", 2)
    kind = watching.Kind("/apis/storage.k8s.io/v1/csinodes", objects.CsiNode, print)
    found_on_opening = []

    async def watch_twice():
        async with api.connect(str(plane.kubeconfig), None) as server:
            watch = watching.Watch(server, kind, lambda key, raw: None, lambda: None)
            real_open, reopened = server.open, asyncio.Event()

            def opening(method, path, *more, **options):
                if "watch=1" in path:
                    timeout = options["timeout"]
                    found_on_opening.append((watch.is_current, timeout.sock_read))
                    if len(found_on_opening) == 2:
                        reopened.set()
                return real_open(method, path, *more, **options)

            server.open = opening
            task = asyncio.create_task(watch.run())
            await reopened.wait()
            task.cancel()

    asyncio.run(watch_twice())
    assert found_on_opening[1] == (True, None)
