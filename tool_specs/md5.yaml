# One small WASM module, called in three ways. Its source and build command are in wasm/.
tools:
  - name: md5
    description: Compute the MD5 checksum of a text, as 32 hexadecimal digits.
    input_schema:
      type: object
      properties:
        text: {type: string, description: The text to hash.}
      required: [text]
    examples: [What is the MD5 of "hello"?]
    executor: {kind: wasm, module: wasm/md5.wasm, function: md5, input: text}

  - name: md5_each
    description: Compute the MD5 checksum of each of several texts, in the order given.
    input_schema:
      type: object
      properties:
        texts: {type: array, items: {type: string}, description: The texts to hash.}
      required: [texts]
    examples: ['Give me the MD5 checksums of "red", "green" and "blue".']
    executor: {kind: wasm, module: wasm/md5.wasm, function: md5, input: text, batch: true}

  - name: md5_binary
    description: Compute the MD5 checksum of binary data that is given in Base64.
    input_schema:
      type: object
      properties:
        data: {type: string, contentEncoding: base64, description: "The bytes to hash, in Base64."}
      required: [data]
    examples: [What is the MD5 of the bytes whose Base64 is AP8=?]
    executor: {kind: wasm, module: wasm/md5_rust.wasm, function: md5, input: bytes, output: text}
