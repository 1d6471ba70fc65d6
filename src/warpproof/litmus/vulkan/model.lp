% The Vulkan memory model. Each answer set is one candidate execution of a straight-line program.
% A rule's [Section] is the heading that it states in the specification's appendix "Memory Model".
%
% The program comes as facts about its instructions E:
%   instruction(E,Thread,Position)  read(E)  write(E)  atomic(E)  non_private(E)
%   reference(E,R)  location(E,L)  storage_class(E,C)  scope(E,S)
%   acquire(E)  release(E)  semantics(E,C)  make_available(E)  make_visible(E)
%   pointer_available(E)  pointer_visible(E)  memory_barrier(E)  control_barrier(E,Instance)
%   device_available(E)  device_visible(E)
% and about its threads T:
%   instance(S,T,I)            T is in instance I of scope S, from subgroup (0) to device (3)
%   execution_dependency(T,U)  the API orders all of T before all of U
%   class_set(SC,C)            SC is a non-empty set of storage classes, and C is in it
%   chains                     the device has vulkanMemoryModelAvailabilityVisibilityChains

% [Program-Order]
operation(E,T,3*P) :- instruction(E,T,P).
program_ordered(A,B) :- operation(A,T,P), operation(B,T,Q), P < Q.
ordered_or_equal(A,B) :- program_ordered(A,B).
ordered_or_equal(A,A) :- operation(A,_,_).

% [Scope]
same_instance(S,A,B) :- operation(A,T,_), operation(B,U,_), instance(S,T,I), instance(S,U,I).
in_each_scope(A,B) :- scope(A,S), scope(B,Z), same_instance(S,A,B), same_instance(Z,A,B).

% [Memory Location]
overlap(X,Y) :- location(X,L), location(Y,L), X != Y.

% [Reference]
same_reference(X,Y) :- reference(X,R), reference(Y,R).

% [Memory Operation] A read takes its value from one write, or reads the initial value.
{ reads_from(W,R) : write(W), overlap(W,R); reads_from(initial,R) } = 1 :- read(R).

% [Atomic Operation]
mutually_ordered(A,B) :- atomic(A), atomic(B), same_reference(A,B), in_each_scope(A,B), A != B.

% [Scoped Modification Order] That of A orders A and the writes mutually ordered with it.
% The orders must agree where they meet, or there would be a cycle, so one relation holds them all.
in_order_of(A,A) :- atomic(A), write(A).
in_order_of(A,B) :- mutually_ordered(A,B), write(A), write(B).
{ modified_before(X,Y); modified_before(Y,X) } = 1 :- in_order_of(A,X), in_order_of(A,Y), X < Y.
:- modified_before(X,Y), modified_before(Y,Z), modified_before(Z,X),
   in_order_of(A,X), in_order_of(A,Y), in_order_of(A,Z).

% [Release Sequence] A relaxed write heads a hypothetical one.
release_sequence(A,A) :- atomic(A), write(A).
release_sequence(A,B) :- in_order_of(A,B), read(B), modified_before(A,B), not interrupted(A,B).
interrupted(A,B) :- in_order_of(A,W), not read(W), modified_before(A,W), modified_before(W,B).

% [Synchronizes-With] Through atomics: A releases by the write X, and B acquires by the read Y.
observes(X,Y) :- release_sequence(X,W), reads_from(W,Y), mutually_ordered(X,Y).
releases_by(A,A) :- release(A), write(A).
releases_by(A,X) :- release(A), memory_barrier(A), program_ordered(A,X), in_semantics(X,A).
acquires_by(B,B) :- acquire(B), read(B).
acquires_by(B,Y) :- acquire(B), memory_barrier(B), program_ordered(Y,B), in_semantics(Y,B).
in_semantics(X,A) :- storage_class(X,C), semantics(A,C).
synchronizes_with(A,B) :- releases_by(A,X), observes(X,Y), acquires_by(B,Y), in_each_scope(A,B).

% [Synchronizes-With] Through a control barrier, which the two threads execute as C and D.
synchronizes_with(A,B) :-
    release(A), memory_barrier(A), ordered_or_equal(A,C), control_barrier(C,I),
    acquire(B), memory_barrier(B), ordered_or_equal(D,B), control_barrier(D,I),
    C != D, in_each_scope(C,D), in_each_scope(A,B).

% [System-Synchronizes-With]
system_synchronizes_with(A,B) :- execution_dependency(T,U), operation(A,T,_), operation(B,U,_).
system_synchronizes_with(A,C) :- system_synchronizes_with(A,B), system_synchronizes_with(B,C).

% [Private vs. Non-Private]
non_private(E) :- atomic(E).

% [Inter-Thread-Happens-Before]
has_all(SC,A) :- class_set(SC,_), operation(A,_,_), semantics(A,C) : class_set(SC,C).
constrained(SC,A) :- class_set(SC,C), storage_class(A,C).
constrained(SC,A) :- has_all(SC,A).
step(SC,A,B) :- class_set(SC,_), system_synchronizes_with(A,B).
step(SC,A,B) :- synchronizes_with(A,B), has_all(SC,A), has_all(SC,B).
step(SC,A,B) :- constrained(SC,A), program_ordered(A,B), release(B), has_all(SC,B).
step(SC,A,B) :- acquire(A), has_all(SC,A), program_ordered(A,B), constrained(SC,B).
inter_thread(SC,A,B) :- step(SC,A,B).
inter_thread(SC,A,C) :- inter_thread(SC,A,B), step(SC,B,C).

% [Happens-Before] It is not transitive.
happens_before(A,B) :- program_ordered(A,B).
happens_before(A,B) :- inter_thread(_,A,B).

% [Availability and Visibility Semantics] Operations of their own, just before and just after.
operation(av(E),T,3*P-1) :- make_available(E), instruction(E,T,P).
operation(vis(E),T,3*P+1) :- make_visible(E), instruction(E,T,P).
availability(av(E),0..S) :- make_available(E), scope(E,S).
visibility(vis(E),0..S) :- make_visible(E), scope(E,S).
covers(av(E),X) :- make_available(E), in_semantics(X,E).
covers(vis(E),X) :- make_visible(E), in_semantics(X,E).

% [Availability and Visibility] Memory semantics order them as they order accesses.
storage_class(av(E),C) :- make_available(E), semantics(E,C).
storage_class(vis(E),C) :- make_visible(E), semantics(E,C).

% [Per-Instruction Availability and Visibility Semantics] The access is the operation.
availability(E,0..S) :- pointer_available(E), scope(E,S).
visibility(E,0..S) :- pointer_visible(E), scope(E,S).
covers(E,X) :- same_reference(E,X).

% [Descriptions (Informative)] An atomic has them too, at its own scope.
pointer_available(E) :- atomic(E), write(E).
pointer_visible(E) :- atomic(E), read(E).

% [Availability and Visibility] A chain that ends with V takes the write X to V's domain S.
available(X,V,S) :- write(X), ordered_or_equal(X,V), availability(V,S), covers(V,X).
available(X,V,S) :- chains, available(X,U,Z), same_instance(Z,U,V), happens_before(U,V),
                    availability(V,S), covers(V,X), Z < S.

% [Availability and Visibility] A chain that starts with V brings V's domain S to the read Y.
visible(Y,V,S) :- read(Y), ordered_or_equal(V,Y), visibility(V,S), covers(V,Y).
visible(Y,V,S) :- chains, visible(Y,U,Z), same_instance(Z,U,V), happens_before(V,U),
                  visibility(V,S), covers(V,Y), Z < S.

% [Location-Ordered] The third argument says which case applies.
location_ordered(X,Y,same_agent) :- same_reference(X,Y), overlap(X,Y), happens_before(X,Y),
                                    operation(X,T,_), operation(Y,T,_).
location_ordered(X,Y,read_first) :- read(X), overlap(X,Y), happens_before(X,Y),
                                    non_private(X), non_private(Y).
location_ordered(X,Y,system) :- read(X), overlap(X,Y), system_synchronizes_with(X,Y).

% [Location-Ordered] Through a memory domain that both agents access.
share_domain(X,Y,S) :- same_reference(X,Y), overlap(X,Y), same_instance(S,X,Y),
                       non_private(X), non_private(Y).
available_before(X,U,S) :- available(X,V,S), happens_before(V,U).
location_ordered(X,Y,available) :- share_domain(X,Y,S), available_before(X,Y,S), write(Y).
location_ordered(X,Y,visible) :- share_domain(X,Y,S), available_before(X,U,S), visible(Y,U,S).

% [Location-Ordered] Through the device domain.
in_device_domain(X,V) :- write(X), happens_before(X,V), device_available(V).
location_ordered(X,Y,device) :- in_device_domain(X,V), happens_before(V,Y), overlap(X,Y), write(Y).
location_ordered(X,Y,device) :- in_device_domain(X,V), happens_before(V,U), device_visible(U),
                                happens_before(U,Y), overlap(X,Y), read(Y).

% [Data Race]
race(X,Y) :- overlap(X,Y), write(X), not mutually_ordered(X,Y),
             not location_ordered(X,Y,_), not location_ordered(Y,X,_).
race(Y,X) :- race(X,Y).

% [Acyclicity] From-reads. It also keeps a read from a write that another hides: [Visible-To].
from_reads(R,W) :- reads_from(initial,R), write(W), overlap(R,W).
from_reads(R,W) :- reads_from(V,R), in_order_of(W,V), modified_before(V,W), R != W.
from_reads(R,W) :- reads_from(V,R), location_ordered(V,W,_), write(W), R != W.

% [Acyclicity]
edge(X,Y,location_ordered) :- location_ordered(X,Y,_).
edge(X,Y,modification_order) :- modified_before(X,Y).
edge(X,Y,reads_from) :- reads_from(X,Y).
edge(X,Y,from_reads) :- from_reads(X,Y).
reaches(X,Y) :- edge(X,Y,_).
reaches(X,Z) :- reaches(X,Y), edge(Y,Z,_).
consistent :- not reaches(X,X) : location(X,_).
