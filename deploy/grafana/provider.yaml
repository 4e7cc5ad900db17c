apiVersion: 1
providers:
  - name: clserve
    type: file
    options:
      path: /etc/clserve
