# Twenty tasks for tool_specs/assistant.yaml, written and labelled by a model. In each, the second call needs the
# first one's result, and neither tool is in a worked example. Case is ignored, and /.../ is a pattern to look for.
- kind: weather
  query: What is the temperature in the city where the support team works?
  calls: [{find_team: {name: support}}, {get_weather: {city: Lisbon}}]
  answer: /\b21\b/
- kind: weather
  query: Find the billing team's city, then tell me the weather there.
  calls: [{find_team: {name: billing}}, {get_weather: {city: Oslo}}]
  answer: /\bsnow/
- kind: weather
  query: I am visiting the design team today. How warm is it in their city?
  calls: [{find_team: {name: design}}, {get_weather: {city: Osaka}}]
  answer: /\b17\b/
- kind: weather
  query: Look up where the legal team is based and give me the temperature there.
  calls: [{find_team: {name: legal}}, {get_weather: {city: Nairobi}}]
  answer: /\b26\b/
- kind: weather
  query: What is the sky like in the sales team's city?
  calls: [{find_team: {name: sales}}, {get_weather: {city: Lima}}]
  answer: /\bfog/
- kind: price
  query: How much is the keyboard in CNY?
  calls: [{find_product: {name: keyboard}}, {convert_money: {amount: 80, base: USD, quote: CNY}}]
  answer: /\b568\b/
- kind: price
  query: Look up the price of the monitor and convert it to CNY.
  calls: [{find_product: {name: monitor}}, {convert_money: {amount: 120, base: USD, quote: CNY}}]
  answer: /\b852\b/
- kind: price
  query: A customer in Shanghai wants the headset. What does it cost in yuan?
  calls: [{find_product: {name: headset}}, {convert_money: {amount: 60, base: USD, quote: CNY}}]
  answer: /\b426\b/
- kind: price
  query: Find the webcam's price in USD, then give it to me in CNY.
  calls: [{find_product: {name: webcam}}, {convert_money: {amount: 40, base: USD, quote: CNY}}]
  answer: /\b284\b/
- kind: price
  query: Quote the printer in Chinese yuan.
  calls: [{find_product: {name: printer}}, {convert_money: {amount: 130, base: USD, quote: CNY}}]
  answer: /\b923\b/
- kind: maker
  query: What is the email address of the team that makes the keyboard?
  calls: [{find_product: {name: keyboard}}, {find_team: {name: design}}]
  answer: /\bstudio@example\.com/
- kind: maker
  query: Find which team makes the monitor, then look up that team's city.
  calls: [{find_product: {name: monitor}}, {find_team: {name: support}}]
  answer: /\bLisbon/
- kind: maker
  query: In which city is the team behind the headset?
  calls: [{find_product: {name: headset}}, {find_team: {name: sales}}]
  answer: /\bLima/
- kind: maker
  query: My webcam broke. Look up its team and give me their email address.
  calls: [{find_product: {name: webcam}}, {find_team: {name: legal}}]
  answer: /\bcounsel@example\.com/
- kind: maker
  query: Where does the team that makes the printer work?
  calls: [{find_product: {name: printer}}, {find_team: {name: billing}}]
  answer: /\bOslo/
- kind: mail
  query: Look up the support team's address and mail them that the server is down.
  calls: [{find_team: {name: support}}, {send_mail: {to: help@example.com, text: /server/}}]
  answer: /sent|mailed|notified|informed|told/
- kind: mail
  query: Mail the billing team that the invoice is paid.
  calls: [{find_team: {name: billing}}, {send_mail: {to: invoices@example.com, text: /paid/}}]
  answer: /sent|mailed|notified|informed|told/
- kind: mail
  query: Find the design team's email, then send them a mail saying the logo is approved.
  calls: [{find_team: {name: design}}, {send_mail: {to: studio@example.com, text: /logo/}}]
  answer: /sent|mailed|notified|informed|told/
- kind: mail
  query: Tell the legal team by mail that the contract is signed.
  calls: [{find_team: {name: legal}}, {send_mail: {to: counsel@example.com, text: /contract/}}]
  answer: /sent|mailed|notified|informed|told/
- kind: mail
  query: Get the address of the sales team and write to them that lunch is at noon.
  calls: [{find_team: {name: sales}}, {send_mail: {to: deals@example.com, text: /noon/}}]
  answer: /sent|mailed|notified|informed|told/
