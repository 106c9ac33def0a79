# A morning peak in a generated city, with a learned rebalancer. Nothing here is real data.
network:
  city: {size_km: 8}
rides:
  demand:
    generate: {requests: 1500}
    start: "07:00"
    end: "10:00"
  fleet: {size: 170}
  riders: {max_wait: 8min}
variants:
  none: {rides.rebalancing: off}
  agent: {rides.rebalancing: "agent.py:LinearAgent"}
  built-in: {}
