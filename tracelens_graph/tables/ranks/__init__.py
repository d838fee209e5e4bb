"""The ranks of one job side by side: who waits in the collectives, and for whom."""

from tracelens_graph.tables.ranks.jobs import find_jobs
from tracelens_graph.tables.ranks.records import RankRecord, rank_records
from tracelens_graph.tables.ranks.waiting import JobTables, job_tables
