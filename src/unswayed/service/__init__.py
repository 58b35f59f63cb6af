"""The HTTP service that `unswayed serve` runs. It needs the extra `serve`.

- `server.py` opens the port, runs uvicorn, and handles the signals for reloading and stopping.
- `connections.py` limits what a connection may cost before it has sent a whole request.
- `access.py` decides who may ask: holders of the token, or else programs on this machine.
- `app.py` has the routes and `responses.py` their answers. `openapi.py` describes both.
- `capacity.py` receives a request's body within the limits on size, memory and time.
- `workers.py` queues the scans, and runs them in threads and child processes.
- `model.py` has the model that is being served, and `metrics.py` the figures for Prometheus.
- `settings.py` has the options of all these.
"""
