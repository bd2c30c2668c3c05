# A worked example for assistant.yaml: lab.run(..., examples="tool_specs/assistant_examples.yaml")
- query: When does order A17 arrive?
  calls:
    - {tool: find_order, arguments: {order: A17}, result: {parcel: P-204}}
    - {tool: track_parcel, arguments: {parcel: P-204}, result: {arrives: Tuesday}}
  answer: Order A17 arrives on Tuesday.
