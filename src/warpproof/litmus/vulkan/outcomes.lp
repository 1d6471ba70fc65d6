% What a test asks of an execution, beyond its values. None of this is part of the memory model.

% A test may name the writes that a read is to take its value from.
:- reads_from(W,R), may_read(_,R), not may_read(W,R).

founded(N) :- constant(N,_).
founded(N) :- computes(N,_,A,B), founded(A), founded(B).
founded(loaded(R)) :- reads_from(initial,R).
founded(loaded(R)) :- reads_from(W,R), founded(stored(W)).
thin_air :- read(R), not founded(loaded(R)).

released(A,B) :- release(A), release_sequence(A,B).

% There are no loops, and the readers refuse threads that wait for each other.
finished.

#show edge/3.
#show location_ordered/3.
