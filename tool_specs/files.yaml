# Tools whose file access is confined to workspace/.
tools:
  - name: list_files
    description: List the files in the workspace, with their sizes in bytes.
    examples: [Which files do I have?]
    read_only: true
    isolation: sandbox
    folders: {workspace: read}
    executor: {kind: python, function: "file_tools:list_files"}

  - name: count_lines
    description: Count the lines of one text file in the workspace.
    input_schema:
      type: object
      properties:
        file: {type: string, description: "The file's name, such as notes.txt."}
      required: [file]
    examples: [How many lines does notes.txt have?]
    read_only: true
    confine: {file: workspace}
    folders: {workspace: read}
    executor:
      kind: shell
      command: [grep, --count, "", "{file}"]
      ok_statuses: [0, 1]  # grep exits with 1 for an empty file.
      output: json

  # It writes, so a model's call waits for approval. It runs in a worker.
  - name: compress_files
    description: Pack files from the workspace into a new ZIP archive there. The files themselves are kept.
    input_schema:
      type: object
      properties:
        files:
          type: array
          items: {type: string}
          minItems: 1
          description: The names of the files to pack, such as notes.txt.
        archive: {type: string, pattern: '\.zip$', description: "The archive's name, ending in .zip."}
      required: [files, archive]
      additionalProperties: false
    examples: [Zip notes.txt and sales.csv into backup.zip.]
    confine: {files: workspace, archive: workspace}
    executor: {kind: python, function: "file_tools:compress_files"}
