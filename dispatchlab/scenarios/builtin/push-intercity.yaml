# The second trial of the truck-push paper (Logistics Technology, 2017): between two cities, 10 trucks wanted of
# 50, from one list of up to 18. Each replication has five postings. The cities and their shippers are simulated.
network:
  region: {size_km: 150, towns: 2}
predictors: {training_days: 10}  # 900 pushes, as the paper had.
freight:
  demand:
    generate: {requests: 5, rhythm: even, trucks_wanted: {10: 1}, shortest_km: 50}
    start: "08:00"
    end: "128:00"
  fleet: {size: 50, start: random, cost_per_hour: 0}  # They have other work between postings.
  shippers: {lists: 1}
  policy: {name: push-id3, list_per_truck: 1.8}
variants:
  push-eligible: {freight.policy.name: push-eligible}
  push-id3: {}
  paper-rules: {predictors.truck_push: paper, freight.policy.top_up: false}
study: {replications: 30, guardrails: [push_take_rate]}
