# Warnings, such as unreadable images, go plainly to the terminal and with the time to a file.
version: 1
formatters:
  timed:
    format: "%(asctime)s %(message)s"
handlers:
  console:
    class: logging.StreamHandler
  file:
    class: logging.FileHandler
    formatter: timed
    filename: ${hydra.runtime.output_dir}/${hydra.job.name}.log
    encoding: utf-8
    errors: backslashreplace
root:
  level: WARNING
  handlers: [console, file]
disable_existing_loggers: false
