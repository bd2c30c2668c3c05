# An office assistant: look-ups in sample data, a converter under an argument rule, and mail to a local outbox.
tools:
  - name: find_team
    description: Look up a team's email address and city.
    input_schema: {type: object, properties: {name: {type: string}}, required: [name]}
    read_only: true
    executor: {kind: python, function: "assistant:find_team"}
  - name: find_product
    description: Look up a product's price in USD and the team that makes it.
    input_schema: {type: object, properties: {name: {type: string}}, required: [name]}
    read_only: true
    executor: {kind: python, function: "assistant:find_product"}
  - name: find_order
    description: Look up the parcel of an order.
    input_schema: {type: object, properties: {order: {type: string}}, required: [order]}
    read_only: true
    executor: {kind: python, function: "assistant:find_order"}
  - name: track_parcel
    description: Tell when a parcel arrives.
    input_schema: {type: object, properties: {parcel: {type: string}}, required: [parcel]}
    read_only: true
    executor: {kind: python, function: "assistant:track_parcel"}
  - name: get_weather
    description: Get the weather and temperature in a city.
    input_schema: {type: object, properties: {city: {type: string}}, required: [city]}
    read_only: true
    executor: {kind: python, function: "assistant:get_weather"}
  - name: convert_money
    description: Convert an amount from the base currency to the quote currency.
    input_schema:
      type: object
      properties:
        amount: {type: number}
        base: {enum: [USD, EUR, CNY, JPY]}
        quote: {enum: [USD, EUR, CNY, JPY]}
      required: [amount, base, quote]
    read_only: true
    rules: ["base in ['USD', 'EUR'] && quote == 'CNY'"]
    executor: {kind: python, function: "assistant:convert_money"}
  # It is not read-only, so a model's call waits for approval.
  - name: send_mail
    description: Send a mail to an email address.
    input_schema:
      type: object
      properties: {to: {type: string, format: email}, text: {type: string}}
      required: [to, text]
    isolation: none  # Runs in the kernel, so `outbox` is in its working directory.
    executor: {kind: python, function: "assistant:send_mail"}
