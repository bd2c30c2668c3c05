# A small shop, with one tool of each kind that calls a service. `shop/servers.py` starts the servers
# on loopback, and sets the variables that are named here.
tools:
  - name: count_orders
    description: Count one customer's orders in the shop's database, and add up what they cost.
    input_schema:
      type: object
      properties:
        customer: {type: string, description: "The customer's name, such as Acme."}
      required: [customer]
    examples: ["How many orders has Acme placed?"]
    executor:
      kind: sql
      url: ${SHOP_DATABASE}
      query: SELECT count(*) AS orders, sum(total) AS spent FROM orders WHERE lower(customer) = lower(:customer)

services:
  prices:
    openapi: shop/prices.openapi.yaml
    base_url: ${SHOP_PRICES}
    credentials: {key: SHOP_KEY}
  parcels:
    grpc: ${SHOP_PARCELS}
    proto: shop/parcels.proto
    settings: {read_only: true}  # A gRPC method waits for approval unless you say so.
