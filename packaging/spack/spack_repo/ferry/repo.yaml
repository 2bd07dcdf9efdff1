repo:
  namespace: ferry
  api: v2.0
