# Twelve similar tools for the demo, with vague descriptions and a `precise` variant.
# They have no executors: a comparison runs nothing.
tools:
  - name: get_weather
    description: Get the conditions for a city.
    input_schema:
      type: object
      properties: {city: {type: string}}
      required: [city]
  - name: get_air_quality
    description: Get air readings for a city.
    input_schema:
      type: object
      properties: {city: {type: string}}
      required: [city]
  - name: get_rate
    description: Get the current rate.
    input_schema:
      type: object
      properties: {base: {type: string}, quote: {type: string}}
      required: [base, quote]
  - name: get_quote
    description: Get a quote.
    input_schema:
      type: object
      properties: {symbol: {type: string}}
      required: [symbol]
  - name: pack_files
    description: Handle files for an archive.
    input_schema:
      type: object
      properties: {path: {type: string}}
      required: [path]
  - name: unpack_files
    description: Handle the files of an archive.
    input_schema:
      type: object
      properties: {path: {type: string}}
      required: [path]
  - name: lookup_company
    description: Look up a company.
    input_schema:
      type: object
      properties: {company: {type: string}}
      required: [company]
  - name: lookup_filings
    description: Look up company data.
    input_schema:
      type: object
      properties: {company: {type: string}}
      required: [company]
  - name: search_web
    description: Search for information.
    input_schema:
      type: object
      properties: {query: {type: string}}
      required: [query]
  - name: search_docs
    description: Search for content.
    input_schema:
      type: object
      properties: {query: {type: string}}
      required: [query]
  - name: add_event
    description: Add an item at a time.
    input_schema:
      type: object
      properties: {title: {type: string}, time: {type: string}}
      required: [title, time]
  - name: add_reminder
    description: Add a note for a time.
    input_schema:
      type: object
      properties: {text: {type: string}, time: {type: string}}
      required: [text, time]

variants:
  precise:
    tools:
      get_weather: "Get the weather forecast for a city: temperature, rain, snow and wind."
      get_air_quality: "Get a city's air pollution: smog, smoke, PM2.5 and whether it is safe to breathe."
      get_rate: "Get the exchange rate between two currencies, such as dollars and euros."
      get_quote: "Get the current stock price of a listed company's shares."
      pack_files: "Compress files or a folder into a new zip or tar archive."
      unpack_files: "Extract (unzip) the files from an existing zip, tar or rar archive."
      lookup_company: "Get a company's profile: founders, CEO, headquarters, industry and staff."
      lookup_filings: "Get a company's financial results: revenue, profit, debt and annual reports."
      search_web: "Search the public internet for news, reviews and websites."
      search_docs: "Search our company's internal wiki: policies, handbooks and meeting notes."
      add_event: "Schedule a meeting or appointment in the calendar."
      add_reminder: "Set a reminder that alerts the user to do something later."
