# Writes OUTPUT, a source file that holds each of AGENTS, as it is and compressed, with its hash.
# AGENTS is a list of architectures, each followed by its program.
while(AGENTS)
  list(POP_FRONT AGENTS architecture agent)
  # Hosts check a copy with b2sum, which is several times as fast as sha256sum.
  execute_process(COMMAND b2sum "${agent}" OUTPUT_VARIABLE checksum COMMAND_ERROR_IS_FATAL ANY)
  string(SUBSTRING "${checksum}" 0 128 checksum)
  string(SUBSTRING "${checksum}" 0 16 hash)
  execute_process(COMMAND zstd -qf -${LEVEL} "${agent}" COMMAND_ERROR_IS_FATAL ANY)
  execute_process(COMMAND gzip -nkf "${agent}" COMMAND_ERROR_IS_FATAL ANY)
  set(forms "")
  foreach(path IN ITEMS "${agent}" "${agent}.zst" "${agent}.gz")
    cmake_path(GET path FILENAME name)
    string(MAKE_C_IDENTIFIER "${name}_${architecture}" symbol)
    file(SIZE "${path}" size)
    string(APPEND data "asm(R\"(.pushsection .rodata\n${symbol}: .incbin \"${path}\"\n.popsection)\");\n"
                       "extern \"C\" const char ${symbol}[];\n")
    string(APPEND forms "{${symbol}, ${size}}, ")
  endforeach()
  string(APPEND entries "    {${forms}\"${hash}\", \"${architecture}\", \"${checksum}\"},\n")
endwhile()
file(WRITE "${OUTPUT}" "#include \"cli/commands.h\"\n\n${data}\ntpurun::AgentImages tpurun::embedded_agents() {\n"
                       "  static const AgentImage kAll[] = {\n${entries}  };\n  return kAll;\n}\n")
