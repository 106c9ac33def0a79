# The first trial of the truck-push paper (Logistics Technology, 2017): within one city, 12 trucks wanted of
# 100, from one list of up to 20. Each replication has five postings. The city and its shippers are simulated.
network:
  city: {size_km: 8}
predictors: {training_days: 9}  # 900 pushes, as the paper had.
freight:
  demand:
    generate: {requests: 5, rhythm: even, trucks_wanted: {12: 1}}
    start: "08:00"
    end: "128:00"
  fleet: {size: 100, start: random, cost_per_hour: 0}  # They have other work between postings.
  shippers: {lists: 1}
  policy: {name: push-id3, list_per_truck: 1.66}
variants:
  push-eligible: {freight.policy.name: push-eligible}
  push-id3: {}
  paper-rules: {predictors.truck_push: paper, freight.policy.top_up: false}
study: {replications: 30, guardrails: [push_take_rate]}
