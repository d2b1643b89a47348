from armwise.results.base import Rows as Rows
