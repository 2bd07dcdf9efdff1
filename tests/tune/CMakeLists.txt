ferry_tool_tests(tune PROCESSORS 2)
