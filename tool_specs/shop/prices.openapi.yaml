openapi: 3.1.0
info: {title: The shop's prices, version: "1"}
security: [{key: []}]
paths:
  /prices/{product}:
    parameters:
      - {name: product, in: path, required: true, schema: {$ref: "#/components/schemas/Product"}}
    get:
      operationId: get_price
      summary: Get the price of one product, in euros.
    put:
      operationId: set_price
      summary: Change the price of one product.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                euros: {type: number, exclusiveMinimum: 0}
              required: [euros]
components:
  schemas:
    Product: {type: string, enum: [kettle, lamp, mug]}
  securitySchemes:
    key: {type: apiKey, in: header, name: X-Key}
