# Five days of loads between the towns of a generated region, with three ways to find them trucks.
# Nothing here is real data, and the shippers are simulated.
network:
  region: {size_km: 250, towns: 8}
freight:
  demand:
    generate: {requests: 750, sites: 40, truck_types: {reefer: 0.1}}
    end: "120:00"
  fleet:
    size: 120
    types:
      rigid: {share: 0.25, capacity: 12, cost_per_km: 0.6}
      semi: {share: 0.6, capacity: 24}
      reefer: {share: 0.15, capacity: 18, cost_per_km: 1.0}
  policy: {name: push-id3}
variants:
  push-eligible: {freight.policy: {name: push-eligible}}
  push-id3: {}
