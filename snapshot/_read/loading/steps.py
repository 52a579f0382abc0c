from snapshot._read.fetch.reading import read_in_order as read_in_order
from snapshot._read.fetch.reading import read_rows as read_rows
