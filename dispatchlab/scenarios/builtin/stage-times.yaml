# What it is worth to know when food will be ready. Nothing here is real data.
network:
  city: {size_km: 8}
meals:
  demand:
    generate: {requests: 2400, restaurants: 100}
    start: "16:00"
    end: "22:00"
  fleet: {size: 190}
variants:
  constant: {predictors.delivery_time: constant}
  xgboost: {predictors.delivery_time: xgboost}
  xgboost, fewer couriers: {predictors.delivery_time: xgboost, meals.fleet.size: 180}
  oracle: {predictors.delivery_time: oracle}
study:
  primary: click_to_door_mean_s
