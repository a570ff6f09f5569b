"""What the IPL6 rules share. They ask the converse of the others: does the gradient that was meant to arrive?"""
