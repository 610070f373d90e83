# Writes OUTPUT, a source file that holds the Python files under FOLDER.
file(GLOB_RECURSE names RELATIVE "${FOLDER}" "${FOLDER}/*.py")
file(WRITE "${OUTPUT}" "#include \"runtime/python_files.h\"\n\nstd::vector<tpurun::PythonFile> tpurun::python_files() {\n  return {\n")
foreach(name IN LISTS names)
  file(READ "${FOLDER}/${name}" text)
  file(APPEND "${OUTPUT}" "{\"${name}\", R\"python(${text})python\"},\n")
endforeach()
file(APPEND "${OUTPUT}" "  };\n}\n")
