# An evening of meal orders in a generated city, with two ways to dispatch it. Nothing here is real data.
network:
  city: {size_km: 8}
meals:
  demand:
    generate: {requests: 2400, restaurants: 100}
    start: "16:00"
    end: "22:00"
  fleet: {size: 190}
  policy: {name: bundle}
variants:
  nearest: {meals.policy: {name: nearest}}
  bundle: {}
