# Writes OUTPUT, a source file that holds the files of PAIRS, a list of names each followed by its path.
set(data "")
set(entries "")
while(PAIRS)
  list(POP_FRONT PAIRS name path)
  string(MAKE_C_IDENTIFIER "tpurun_${name}" symbol)
  file(SIZE "${path}" size)
  # The hash tells the compiler cache that the content has changed.
  file(SHA256 "${path}" hash)
  string(APPEND data "asm(R\"(.pushsection .rodata\n${symbol}: .incbin \"${path}\" /* ${hash} */\n.popsection)\");\n"
                     "extern \"C\" const char ${symbol}[];\n")
  string(APPEND entries "    {\"${name}\", {${symbol}, ${size}}},\n")
endwhile()
file(WRITE "${OUTPUT}" "#include \"runtime/worker_files.h\"\n\n${data}\n"
                       "std::vector<tpurun::WorkerFile> tpurun::worker_files() {\n  return {\n${entries}  };\n}\n")
