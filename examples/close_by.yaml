# An hour in a generated city, dispatched by the policy beside this file. Nothing here is real data.
network:
  city: {size_km: 4}
rides:
  demand:
    generate: {requests: 400}
    start: "08:00"
    end: "09:00"
  fleet: {size: 80}
  policy: {name: "close_by.py:CloseBy", max_drive: 4min}
